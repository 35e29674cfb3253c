"""Candidates as people ask for them: listed, in full, or before and after a regrade."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, Self, get_args

from pydantic.json_schema import SkipJsonSchema

from evolog.errors import BadInput
from evolog.events.base import Frozen
from evolog.events.candidates import Candidate
from evolog.events.decisions import CandidateWithdrawn, Verdict
from evolog.events.effects import EpisodeFinished
from evolog.log.reader import Log
from evolog.projections.archive import Archive, Entry, costs_of
from evolog.projections.episodes import Episodes, abilities_used, inherited_episodes
from evolog.projections.fate import Fate, fate
from evolog.projections.index import CandidateRow
from evolog.projections.setup import Setup
from evolog.projections.source import readable
from evolog.queries.copying import Copied, find_copies
from evolog.text import normalise

Order = Literal["age", "score", "cost", "calls", "name"]


class ArchiveRow(CandidateRow):
    tokens_per_task: float | None
    cost_per_task_usd: float | None
    """Of all its calls, shared or not: what it would cost deployed."""
    copied: tuple[Copied, ...]
    """The validation prompts and answers that its own text holds."""
    fate: SkipJsonSchema[Fate]
    """For people to read. Exported files have only the `state`."""


class CandidateDetail(ArchiveRow):
    rationale: str
    source: str
    """As in `best.py`."""
    candidate: Candidate
    children: tuple[str, ...]
    verdict: Verdict | None
    withdrawal: CandidateWithdrawn | None
    observed: int
    """Its validation episodes and probes."""
    abilities: dict[str, int]
    """In how many of those it used each ability other than `ask`."""


def describe_candidates(
    setup: Setup, archive: Archive, entries: Sequence[Entry]
) -> Iterator[CandidateDetail]:
    for entry, row in zip(entries, _rows(setup, archive, entries), strict=True):
        observed = Episodes(setup.log, archive).within(entry, "validation", "probe")
        yield CandidateDetail(
            **dict(row),
            rationale=entry.proposed.design.rationale,
            source=readable(entry.candidate),
            candidate=entry.candidate,
            children=tuple(e.id for e in archive.entries.values() if e.parent_id == entry.id),
            verdict=entry.verdict,
            withdrawal=entry.withdrawal,
            observed=len(observed),
            abilities=abilities_used(observed),
        )


def list_archive(
    setup: Setup, archive: Archive, sort: Order, states: Collection[str], name: str, *, front: bool
) -> list[ArchiveRow]:
    """One of `states` may be a candidate's state or its fate."""
    entries = list(archive.entries.values())
    costs = costs_of(entries)

    def cost(entry: Entry) -> float:
        return costs.get(entry.id, math.inf)

    orders: dict[str, Callable[[Entry], float | str]] = {
        "age": lambda entry: 0,
        "score": lambda entry: -entry.estimate if entry.reportable else math.inf,
        "cost": cost,
        "calls": lambda entry: entry.standing.calls_per_task if entry.standing else math.inf,
        "name": lambda entry: normalise(entry.name),
    }
    for value, choices in [(sort, orders), *((state, get_args(Fate)) for state in states)]:
        if value not in choices:
            raise BadInput(f"{value!r} is not one of {', '.join(choices)}. Choose one of those.")
    entries = [
        entry
        for entry in entries
        if (not states or entry.state in states or fate(archive, entry) in states)
        and normalise(name) in normalise(entry.name)
    ]
    entries = sorted(_front(entries, cost) if front else entries, key=orders[sort])
    return _rows(setup, archive, entries)


def _rows(setup: Setup, archive: Archive, entries: Sequence[Entry]) -> list[ArchiveRow]:
    copies = find_copies(setup, archive, (entry.candidate for entry in entries))
    return [
        ArchiveRow.of(
            entry,
            tokens_per_task=entry.reportable and entry.reportable.tokens_per_task,
            cost_per_task_usd=entry.reportable and entry.reportable.cost_per_task_usd,
            copied=copied,
            fate=fate(archive, entry),
        )
        for entry, copied in zip(entries, copies, strict=True)
    ]


def _front(entries: list[Entry], cost: Callable[[Entry], float]) -> list[Entry]:
    """Those that score higher than every cheaper one, cheapest first."""
    front: list[Entry] = []
    sound = (e for e in entries if e.reportable and not e.withdrawal and not e.is_broken)
    for entry in sorted(sound, key=lambda e: (cost(e), -e.estimate)):
        if not front or entry.estimate > front[-1].estimate:
            front.append(entry)
    return front


class RegradedCandidate(Frozen):
    before: CandidateRow
    after: CandidateRow
    raised: int
    lowered: int


class Regrade(Frozen):
    """What a regraded run's new grader changed."""

    episodes: int
    candidates: list[RegradedCandidate]

    @classmethod
    def of(cls, setup: Setup, archive: Archive) -> Self:
        if not (setup.fork and setup.fork.regraded):
            raise BadInput("This run is not a regrade. `evolog regrade` makes one.")
        log = setup.log
        with Log(log.path, setup.inherited - 1) as earlier:
            before = Archive.of(earlier)
        moves: Counter[tuple[str, int]] = Counter()
        for old in inherited_episodes(log):
            new = log.find(EpisodeFinished, old.lookup_key) or old
            moves[old.candidate_id, (new.score > old.score) - (new.score < old.score)] += 1
        changes = [
            RegradedCandidate(
                before=CandidateRow.of(before.entries[name]),
                after=CandidateRow.of(entry),
                raised=moves[name, 1],
                lowered=moves[name, -1],
            )
            for name, entry in archive.entries.items()
            if name in before.entries
        ]
        return cls(episodes=moves.total(), candidates=changes)
