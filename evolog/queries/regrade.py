"""What a regraded run's new grader changed."""

from collections import Counter
from typing import Self

from evolog.events.base import Frozen
from evolog.events.effects import EpisodeFinished
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.episodes import inherited_episodes
from evolog.projections.index import Row
from evolog.projections.setup import Setup


class Change(Frozen):
    before: Row
    after: Row
    raised: int
    lowered: int


class Regrade(Frozen):
    episodes: int
    candidates: list[Change]

    @classmethod
    def of(cls, log: Log) -> Self:
        with Log(log.path, Setup.of(log).inherited - 1) as earlier:
            before = Archive.of(earlier)
        moves: Counter[tuple[str, int]] = Counter()
        for old in inherited_episodes(log):
            new = log.find(EpisodeFinished, old.lookup_key) or old
            moves[old.candidate_id, (new.score > old.score) - (new.score < old.score)] += 1
        changes = [
            Change(
                before=Row.of(before.entries[name]),
                after=Row.of(entry),
                raised=moves[name, 1],
                lowered=moves[name, -1],
            )
            for name, entry in Archive.of(log).entries.items()
            if name in before.entries
        ]
        return cls(episodes=moves.total(), candidates=changes)
