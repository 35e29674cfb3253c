"""Deciding who leads and who is worth measuring further, from scores alone.

Every candidate meets the same episodes in the same order: each task once, then each task again.
A candidate gets its next block only if that is expected to improve the choice of winner by more
than its episodes are worth. Nothing is remembered between steps, so a dropped candidate returns
if the leader turns out to have been lucky.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from evolog.events.decisions import RaceState, Verdict
from evolog.intervals import Floats, span_of, tidy

FIRST_BLOCK = 8
MARGIN = 0.01
"""A gain of less than this share of the scale is not worth paying to find."""

_LEAST_VARIANCE = 0.005
"""So that a few ties prove nothing."""
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Judgement:
    leader_id: str
    estimates: dict[str, float]
    gaps: dict[str, tuple[float, float]]
    """To the leader, with the standard error."""
    allotted: dict[str, int]
    """How many episodes each should have after the next step, for those that need more."""


@dataclass(frozen=True)
class Race:
    tasks: int
    repeats: int = 1
    exhaustive: bool = False

    @property
    def full(self) -> int:
        return self.tasks * self.repeats

    @property
    def episode_worth(self) -> float:
        """As a share of the scale. Whoever gives more tasks or repeats wants a finer choice."""
        return 0.03 / ((self.tasks + 150) * math.pow(self.repeats, 1.25))

    def next_size(self, episodes: int) -> int:
        """Blocks double, but stop at the end of the first pass and leave no sliver over."""
        if self.exhaustive and episodes:
            return self.full
        doubled = max(2 * episodes, FIRST_BLOCK)
        end = self.tasks if episodes < self.tasks else self.full
        return end if doubled * 1.25 >= end else doubled

    def judge(
        self, scores: Mapping[str, Floats], *, closing: bool, broken: Collection[str] = ()
    ) -> Judgement:
        """When `closing`, the last leader must meet every task.

        The `broken` have done nothing but crash, and are out unless all are.
        """
        fit = _Fit(scores, self.tasks)
        sizes = {name: len(column) for name, column in scores.items()}
        errors = {name: fit.movement(size, self.full) for name, size in sizes.items()}
        field = [name for name in scores if name not in broken] or list(scores)
        doubt = 0 if self.exhaustive else 1
        leader = max(field, key=lambda name: round(fit.estimates[name] - doubt * errors[name], 9))
        gaps = {name: fit.estimates[name] - fit.estimates[leader] for name in scores}
        # What the leader's next block could show is that its nearest rival is the better.
        closest = max((gaps[name] for name in field if name != leader), default=-math.inf)
        hopes = gaps | {leader: -abs(closest)}
        allotted = {
            name: self.next_size(sizes[name])
            for name in field
            if sizes[name] < self.full
            and (self.exhaustive or self._is_worth_a_block(fit, hopes[name], sizes[name]))
        }
        if closing and not allotted and sizes[leader] < self.tasks:
            allotted = {leader: self.tasks}
        return Judgement(
            leader,
            {name: fit.within_bounds(name) for name in scores},
            {name: (gaps[name], math.hypot(errors[name], errors[leader])) for name in scores},
            allotted,
        )

    def verdict(self, judgement: Judgement, candidate_id: str, episodes: int) -> Verdict:
        if candidate_id == judgement.leader_id:
            return Verdict(candidate_id=candidate_id, state="leading")
        gap, error = judgement.gaps[candidate_id]
        return Verdict(
            candidate_id=candidate_id,
            state=self.state(judgement, candidate_id, episodes),
            rival_id=judgement.leader_id,
            gap=tidy(gap),
            gap_error=tidy(error),
        )

    def state(self, judgement: Judgement, candidate_id: str, episodes: int) -> RaceState:
        if candidate_id == judgement.leader_id:
            return "leading"
        if candidate_id in judgement.allotted:
            return "racing"
        return "beaten" if episodes >= self.tasks else "dropped"

    def _is_worth_a_block(self, fit: "_Fit", gap: float, episodes: int) -> bool:
        """Twice the episodes would move the gap by a normal amount. Any lead is then a gain."""
        if gap == -math.inf:
            return False
        after = min(2 * episodes, self.full)
        spread = fit.movement(episodes, after) / fit.span
        z = (gap / fit.span - MARGIN) / spread
        expected_gain = spread * (z * _NORMAL.cdf(z) + _NORMAL.pdf(z))
        return round(expected_gain, 9) > (after - episodes) * self.episode_worth


class _Fit:
    """Each score as the candidate's skill plus the task's ease. This pairs every comparison, and
    puts candidates that met different numbers of tasks on one scale."""

    def __init__(self, columns: Mapping[str, Floats], tasks: int) -> None:
        scores = np.concatenate(list(columns.values()))
        sizes = np.array([len(column) for column in columns.values()])
        starts = np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(len(sizes)), sizes)
        task = (np.arange(len(scores)) - starts[owner]) % tasks
        seen = np.bincount(task, minlength=tasks)

        skill = np.add.reduceat(scores, starts) / sizes
        for _ in range(4):
            # One imagined average episode keeps a task's only observer from defining it.
            ease = np.bincount(task, scores - skill[owner], tasks) / (seen + 1)
            skill = np.add.reduceat(scores - ease[task], starts) / sizes
        self.estimates: dict[str, float] = dict(
            zip(columns, (skill + ease.mean()).tolist(), strict=True)
        )
        self.span = span_of(scores)
        self._lowest, self._highest = float(scores.min()), float(scores.max())

        # One variance for all: a candidate's own would be least just when it has been luckiest.
        squares = float(((scores - skill[owner] - ease[task]) ** 2).sum())
        freedom = max(len(scores) - len(sizes) - 0.7 * np.count_nonzero(seen), 1)
        self._noise = max(squares / freedom, _LEAST_VARIANCE * self.span**2)

    def within_bounds(self, name: str) -> float:
        return min(max(self.estimates[name], self._lowest), self._highest)

    def movement(self, episodes: int, after: int) -> float:
        """The standard deviation of the change in an estimate, from one size to a larger."""
        return math.sqrt(self._noise * (1 / episodes - 1 / after))
