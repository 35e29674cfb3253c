"""The archive as a list of rows, and the search's progress as a list of steps."""

from typing import Self

from evolog.events.base import Frozen
from evolog.events.decisions import BlastRadius, ProposalRejected, Rejection
from evolog.projections.archive import Archive, ConvergenceStep, Entry


class CandidateRow(Frozen):
    id: str
    parent_id: str | None
    name: str
    proposal: int | None
    """Its number among the proposals. A starting candidate has none."""
    generation: int
    depth: int
    """1 for a program, and one more for each layer over it."""
    state: str
    score: float | None
    """Its mean on the validation tasks that it has met."""
    low: float | None
    high: float | None
    estimate: float | None
    """Its likely mean on them all, by which rows that met different numbers can be compared."""
    tasks: int
    episodes: int
    failed: int
    unusable: int
    calls_per_task: float | None
    test: float | None
    blast_radius: BlastRadius | None

    @classmethod
    def of(cls, entry: Entry, **more: object) -> Self:
        """`more` holds the fields that a subclass adds."""
        standing, origin = entry.reportable, entry.proposed.origin
        return cls(
            id=entry.id,
            parent_id=entry.parent_id,
            name=entry.name,
            proposal=origin and origin.number,
            generation=origin.generation if origin else 0,
            depth=1 + len(entry.candidate.layers),
            state=entry.state,
            score=standing and standing.mean,
            low=standing and standing.low,
            high=standing and standing.high,
            estimate=standing and standing.estimate,
            tasks=standing.tasks if standing else 0,
            episodes=standing.episodes if standing else 0,
            failed=standing.failed if standing else 0,
            unusable=standing.unusable if standing else 0,
            calls_per_task=standing and standing.calls_per_task,
            test=entry.test and entry.test.mean,
            blast_radius=entry.proposed.blast_radius,
            **more,
        )


def less(left: float | None, right: float | None) -> float | None:
    return None if left is None or right is None else round(left - right, 10) + 0.0


def gain(entry: Entry | None, other: Entry | None) -> float | None:
    """The first one's estimate less the other's, if both have been measured."""
    if not (entry and entry.reportable and other and other.reportable):
        return None
    return less(entry.estimate, other.estimate)


class RejectedRow(Frozen):
    proposal: int
    parent_id: str | None
    reason: Rejection
    detail: str


def rejected_rows(archive: Archive) -> list[RejectedRow]:
    return [
        RejectedRow(
            proposal=p.origin.number, parent_id=p.origin.parent_id, reason=p.reason, detail=p.detail
        )
        for p in archive.proposals
        if isinstance(p, ProposalRejected)
    ]


class ArchiveIndex(Frozen):
    candidates: list[CandidateRow]
    rejected: list[RejectedRow]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        rows = [CandidateRow.of(entry) for entry in archive.entries.values()]
        return cls(candidates=rows, rejected=rejected_rows(archive))


class Convergence(Frozen):
    steps: list[ConvergenceStep]

    @classmethod
    def of(cls, archive: Archive) -> Self:
        return cls(steps=archive.steps)
