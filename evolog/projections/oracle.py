"""The per-task best. It picks among all candidates' episodes, so it cannot be deployed."""

from collections.abc import Callable, Iterable
from typing import Self

from evolog.events.base import Frozen
from evolog.projections.archive import Archive, Entry
from evolog.projections.episodes import Episodes

Raced = tuple[str, int, float]
"""An episode's task, repeat and score."""


class TaskBest(Frozen):
    score: float
    candidate_id: str
    repeat: int
    script: str | None = None
    """In an export of problems, the file that holds the solution."""


def task_bests(archive: Archive, raced: Callable[[Entry], Iterable[Raced]]) -> dict[str, TaskBest]:
    """Among the probes and the `raced` grades of each candidate. The earliest wins a tie."""
    bests: dict[str, TaskBest] = {}
    validation = set(getattr(archive.split, "validation", ()))
    for entry in archive.active:
        probes = (probe for probe in entry.probes if probe.scored and probe.task_id in validation)
        probed = ((probe.task_id, probe.repeat, probe.score) for probe in probes)
        for task_id, repeat, score in (*probed, *raced(entry)):
            if task_id not in bests or score > bests[task_id].score:
                bests[task_id] = TaskBest(score=score, candidate_id=entry.id, repeat=repeat)
    return bests


class TaskBests(Frozen):
    """The best graded episode on each validation task. They may come from any candidates."""

    mean: float | None
    """Over every task that was tried, as in the summary."""
    contributors: int
    tasks: dict[str, TaskBest]

    @classmethod
    def of(cls, archive: Archive, episodes: Episodes) -> Self:
        def raced(entry: Entry) -> list[Raced]:
            graded = (e for e in episodes.raced(entry) if e.outcome == "scored")
            return [(e.task_id, e.repeat, e.score) for e in graded]

        bests = task_bests(archive, raced)
        return cls(
            mean=archive.steps[-1].oracle if archive.steps else None,
            contributors=len({best.candidate_id for best in bests.values()}),
            tasks=bests,
        )
