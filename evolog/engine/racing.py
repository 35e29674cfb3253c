"""Deciding who leads and who is worth measuring further, from scores and parentage alone.

Every candidate meets the same episodes in the same order: each task once, then each task again.
A candidate gets its next block only if that is expected to improve the choice of winner by more
than its episodes are worth. Nothing is remembered between steps, so a dropped candidate returns
if the favourite turns out to have been lucky.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist

from evolog.engine.fit import Fit
from evolog.engine.outlook import Outlook
from evolog.events.decisions import RaceState, Verdict
from evolog.intervals import Floats, tidy

FIRST_BLOCK = 8

_TRUSTED_LEAD = 32
"""A pause hands over the leader, so it is measured this far whatever its outlook."""
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Ranking:
    leader_id: str
    """The best on its own episodes, with an allowance for luck."""
    favourite_id: str
    """The one with the best outlook."""
    estimates: dict[str, float]
    outlooks: dict[str, float]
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

    def episode_worth(self, *, closing: bool) -> float:
        """As a share of the scale. Whoever gives more tasks or repeats wants a finer choice.

        So does the close of the race, since a mistake can no longer be made good. The figures were
        chosen by measurement: see `bench racing` and `bench lineage`.
        """
        fineness = (self.tasks + 1.5 * max(self.tasks, 100)) * math.pow(self.repeats, 1.35)
        return (0.04 if closing else 0.1) / fineness

    def next_size(self, episodes: int) -> int:
        """A third more, but blocks stop at the end of the first pass and leave no sliver over."""
        if self.exhaustive and episodes:
            return self.full
        block = max(episodes // 3, FIRST_BLOCK // 2) if episodes else FIRST_BLOCK
        end = self.tasks if episodes < self.tasks else self.full
        return end if episodes + 1.5 * block >= end else episodes + block

    def judge(
        self,
        scores: Mapping[str, Floats],
        parents: Mapping[str, str],
        *,
        closing: bool,
        broken: Collection[str] = (),
    ) -> Ranking:
        """When `closing`, relatives count for nothing, and the last leader must meet every task.

        The `broken` have done nothing but crash, and are out unless all are.
        """
        fit = Fit(scores, self.tasks)
        sizes = {name: len(column) for name, column in scores.items()}
        errors = {name: fit.error(size, self.full) for name, size in sizes.items()}
        field = [name for name in scores if name not in broken] or list(scores)
        doubt = 0 if self.exhaustive else 1
        leader = _best({name: fit.estimates[name] - doubt * errors[name] for name in field})
        estimates = fit.as_scores(fit.estimates)
        gaps = {
            name: (
                fit.span * (estimate - fit.estimates[leader]),
                fit.span * math.hypot(errors[name], errors[leader]),
            )
            for name, estimate in fit.estimates.items()
        }
        if self.exhaustive:
            allotted = {name: self.full for name in field if sizes[name] < self.full}
            return Ranking(leader, leader, estimates, estimates, gaps, allotted)

        links = {c: p for c, p in parents.items() if not (closing or c in broken or p in broken)}
        outlook = Outlook(fit.readings, links)
        favourite = _best({name: outlook.means[name] for name in field})
        worth = self.episode_worth(closing=closing)
        allotted = {
            name: self.next_size(sizes[name])
            for name, contest in _contests(outlook, favourite, field).items()
            if (more := min(sizes[name], self.full - sizes[name]))
            and round(contest.expected_gain(fit.noise / more), 9) > more * worth
        }
        if closing:
            allotted |= self._finals(sizes, favourite, leader, is_contested=bool(allotted))
        elif sizes[leader] < min(_TRUSTED_LEAD, self.tasks):
            allotted[leader] = self.next_size(sizes[leader])
        return Ranking(leader, favourite, estimates, fit.as_scores(outlook.means), gaps, allotted)

    def _finals(
        self, sizes: Mapping[str, int], favourite: str, leader: str, *, is_contested: bool
    ) -> dict[str, int]:
        """The favourite meets every task, and then the leader, if that is another."""
        short = [name for name in (favourite, leader) if sizes[name] < self.tasks]
        if not is_contested:
            return dict.fromkeys(short[:1], self.tasks)
        # It may yet lose, but from here on each step is a wait.
        return {favourite: min(2 * sizes[favourite], self.tasks)} if favourite in short else {}

    def verdict(self, ranking: Ranking, candidate_id: str, episodes: int) -> Verdict:
        if candidate_id == ranking.leader_id:
            return Verdict(candidate_id=candidate_id, state="leading")
        gap, error = ranking.gaps[candidate_id]
        return Verdict(
            candidate_id=candidate_id,
            state=self.state(ranking, candidate_id, episodes),
            rival_id=ranking.leader_id,
            gap=tidy(gap),
            gap_error=tidy(error),
        )

    def state(self, ranking: Ranking, candidate_id: str, episodes: int) -> RaceState:
        if candidate_id == ranking.leader_id:
            return "leading"
        if candidate_id in ranking.allotted:
            return "racing"
        if episodes >= self.tasks:
            return "beaten"
        return "racing" if candidate_id == ranking.favourite_id else "dropped"


@dataclass(frozen=True)
class _Contest:
    """A candidate's outlook against its rival's."""

    gap: float
    variance: float
    exposure: float
    """The part of its variance that the rival does not share."""

    def expected_gain(self, noise: float) -> float:
        """A new reading would move the gap by a normal amount. Any upset is then a gain."""
        spread = self.exposure / math.sqrt(self.variance + noise)
        z = -self.gap / spread
        return spread * (z * _NORMAL.cdf(z) + _NORMAL.pdf(z))


def _contests(outlook: Outlook, favourite: str, field: list[str]) -> dict[str, _Contest]:
    """Everyone's rival is the favourite, whose own is the next best."""
    means, shared = outlook.means, outlook.covariances(favourite)

    def contest(name: str, challenger: str) -> _Contest:
        variance = outlook.variances[name]
        gap = means[favourite] - means[challenger]
        return _Contest(gap, variance, variance - shared[challenger])

    others = {name: means[name] for name in field if name != favourite}
    if not others:
        return {}
    return {name: contest(name, _best(others) if name == favourite else name) for name in field}


def _best(scores: Mapping[str, float]) -> str:
    """The earlier wins a tie."""
    return max(scores, key=lambda name: round(scores[name], 9))
