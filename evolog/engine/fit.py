"""What the episodes so far say of each candidate, on one scale however few tasks it has met.

docs/architecture.md gives the equations.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evolog.intervals import Floats, span_of

_ROUNDS = 4
"""The fit is stopped early. Candidates that are kept were lucky on the first tasks, and a fit that
converged would conclude that those tasks are easy."""
_LEAST_VARIANCE = 0.005
"""The noise is never taken as less, or a few equal scores would look like certainty."""
_LEAST_WEIGHT = 0.3
"""The weight of a task that all have passed or all failed. It may yet tell the next one apart."""
_FIELD_SPREAD = 0.2
"""How far candidates are taken to differ before any is measured."""


STEP = 0.06
"""The usual difference between a parent and its child, as a share of the scale."""
_SURPRISE = 2.5
"""A difference beyond this many standard errors is real, and loosens the link between the two."""


class Belief(NamedTuple):
    """A candidate's estimate, shrunk towards the median of all, and its variance."""

    mean: float
    variance: float


class AdditiveFit:
    """A two-way fit of each score as the candidate's skill plus the task's ease.

    That pairs every comparison. Its figures are shares of the scale's width.
    """

    def __init__(
        self,
        columns: Mapping[str, Floats],
        tasks: int,
        span: float | None = None,
        least_noise: float = 0,
    ) -> None:
        scores = np.concatenate(list(columns.values()))
        self.span = span or span_of(scores)
        scores = scores / self.span
        self._lowest, self._highest = float(scores.min()), float(scores.max())
        sizes = np.array([len(column) for column in columns.values()])
        starts = np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), sizes)
        task = (np.arange(len(scores)) - starts[owner]) % tasks
        seen = np.bincount(task, minlength=tasks)

        # A task's ease is shrunk towards zero, as if it had `prior_count` more average episodes.
        # That count is the ratio of the noise to the variance between tasks, and at most 1.
        skill, prior_count = np.add.reduceat(scores, starts) / sizes, 1.0
        for _ in range(_ROUNDS):
            ease = np.bincount(task, scores - skill[owner], tasks) / (seen + prior_count)
            skill = np.add.reduceat(scores - ease[task], starts) / sizes
            # One variance for all: a candidate's own would be least just when it was luckiest.
            beyond_skill = scores - skill[owner]
            freedom = max(len(scores) - len(sizes) - (seen / (seen + prior_count)).sum(), 1)
            squares = ((beyond_skill - ease[task]) ** 2).sum()
            self.noise = max(float(squares / freedom), _LEAST_VARIANCE, least_noise)
            prior_count = self.noise / max(float((beyond_skill**2).mean()) - self.noise, self.noise)
        estimates = skill + ease.mean()
        self.estimates: dict[str, float] = dict(zip(columns, estimates.tolist(), strict=True))

        # Tasks that nearly all pass or all fail hide differences, so they count as less evidence.
        usual = np.average(estimates, weights=sizes)
        evidence = np.add.reduceat(self._weights(usual + ease - ease.mean())[task], starts)
        means = usual + (estimates - usual) * sizes / evidence
        prior_weight = self.noise / _FIELD_SPREAD**2
        means += (np.median(means) - means) * prior_weight / (evidence + prior_weight)
        beliefs = map(Belief, means.tolist(), (self.noise / (evidence + prior_weight)).tolist())
        self.beliefs = dict(zip(columns, beliefs, strict=True))

    def as_scores(self, shares: Mapping[str, float]) -> dict[str, float]:
        """Back on the grader's scale, and within what it has given."""
        return {n: self.span * min(max(s, self._lowest), self._highest) for n, s in shares.items()}

    def error(self, episodes: int, full: int) -> float:
        """How far an estimate would move if it rested on all the episodes: one deviation."""
        return math.sqrt(self.noise * (1 / episodes - 1 / full))

    def _weights(self, task_means: Floats) -> Floats:
        """How much an episode of each task tells, with the average task at 1."""
        room = np.maximum((task_means - self._lowest) * (self._highest - task_means), 0) + 1e-3
        weights: Floats = _LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * room / room.mean()
        return weights


class TreePosterior:
    """Gaussian belief propagation on the family tree, in one pass up and one pass down.

    A child is taken to be a small random step from its parent. A few lucky episodes then move it
    only a little, and a parent that was lucky is found out by its children at no further cost.
    """

    def __init__(self, beliefs: Mapping[str, Belief], parents: Mapping[str, str]) -> None:
        """In `parents`, a candidate comes before its children."""
        self._links = list(parents.items())
        self._precision = {name: 1 / belief.variance for name, belief in beliefs.items()}
        """One over each candidate's variance, given its own episodes and its descendants'."""
        self._pull: dict[str, float] = {}
        """The share of a child's posterior mean that follows its parent's."""
        for child, parent in reversed(self._links):
            step = _step_variance(beliefs[child], beliefs[parent])
            self._pull[child] = 1 / (1 + step * self._precision[child])
            self._precision[parent] += self._pull[child] * self._precision[child]

        self.means = self._solve({name: r.mean / r.variance for name, r in beliefs.items()})
        self.variances = {name: 1 / precision for name, precision in self._precision.items()}
        for child, parent in self._links:
            pull = self._pull[child]
            self.variances[child] *= 1 - pull
            self.variances[child] += pull**2 * self.variances[parent]

    def covariances(self, name: str) -> dict[str, float]:
        return self._solve({name: 1})

    def _solve(self, evidence: Mapping[str, float]) -> dict[str, float]:
        """The posterior covariance matrix times this vector, without forming the matrix."""
        gathered = {name: evidence.get(name, 0) for name in self._precision}
        for child, parent in reversed(self._links):
            gathered[parent] += self._pull[child] * gathered[child]
        means = {name: amount / self._precision[name] for name, amount in gathered.items()}
        for child, parent in self._links:
            means[child] += self._pull[child] * (means[parent] - means[child])
        return means


def _step_variance(child: Belief, parent: Belief) -> float:
    explained = _SURPRISE**2 * (child.variance + parent.variance)
    return STEP**2 + max((child.mean - parent.mean) ** 2 - explained, 0)
