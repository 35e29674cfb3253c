"""What each candidate's own episodes say of it, on one scale however few tasks it has met."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evolog.intervals import Floats, span_of

_ROUNDS = 4
"""Few, since a full fit would take the luck of those who were kept for the first tasks' ease."""
_LEAST_VARIANCE = 0.005
"""So that a few ties prove nothing."""
_LEAST_WEIGHT = 0.3
"""A task that all have passed, or all have failed, may yet tell the next candidate apart."""
_FIELD_SPREAD = 0.2
"""How far candidates are taken to differ before any is measured."""


class Reading(NamedTuple):
    """What to believe of a candidate. Unlike its estimate, it leans towards the field's middle."""

    mean: float
    variance: float


class Fit:
    """Each score as the candidate's skill plus the task's ease, which pairs every comparison.

    Its figures are shares of the scale's width.
    """

    def __init__(self, columns: Mapping[str, Floats], tasks: int) -> None:
        scores = np.concatenate(list(columns.values()))
        self.span = span_of(scores)
        scores = scores / self.span
        self._lowest, self._highest = float(scores.min()), float(scores.max())
        sizes = np.array([len(column) for column in columns.values()])
        starts = np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), sizes)
        task = (np.arange(len(scores)) - starts[owner]) % tasks
        seen = np.bincount(task, minlength=tasks)

        # Up to one imagined average episode keeps a task's few observers from defining its ease.
        # The more they agree, the less is needed.
        skill, ballast = np.add.reduceat(scores, starts) / sizes, 1.0
        for _ in range(_ROUNDS):
            ease = np.bincount(task, scores - skill[owner], tasks) / (seen + ballast)
            skill = np.add.reduceat(scores - ease[task], starts) / sizes
            # One variance for all: a candidate's own would be least just when it was luckiest.
            beyond_skill = scores - skill[owner]
            freedom = max(len(scores) - len(sizes) - (seen / (seen + ballast)).sum(), 1)
            squares = ((beyond_skill - ease[task]) ** 2).sum()
            self.noise = max(float(squares / freedom), _LEAST_VARIANCE)
            ballast = self.noise / max(float((beyond_skill**2).mean()) - self.noise, self.noise)
        estimates = skill + ease.mean()
        self.estimates: dict[str, float] = dict(zip(columns, estimates.tolist(), strict=True))

        # On tasks near the floor or the ceiling gaps look small, and a tie there says little.
        usual = np.average(estimates, weights=sizes)
        evidence = np.add.reduceat(self._weights(usual + ease - ease.mean())[task], starts)
        means = usual + (estimates - usual) * sizes / evidence
        imagined = self.noise / _FIELD_SPREAD**2
        means += (np.median(means) - means) * imagined / (evidence + imagined)
        readings = map(Reading, means.tolist(), (self.noise / (evidence + imagined)).tolist())
        self.readings = dict(zip(columns, readings, strict=True))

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
