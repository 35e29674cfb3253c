"""Two candidates side by side, on the tasks that both have met."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Self

from evolog.canonical import digest
from evolog.errors import BadInput
from evolog.events.base import Frozen
from evolog.events.decisions import Lift
from evolog.events.effects import EpisodeFinished
from evolog.events.tasks import Task
from evolog.projections.archive import Archive, Entry
from evolog.projections.episodes import Episodes, crash_floor
from evolog.projections.index import CandidateRow
from evolog.projections.setup import Setup
from evolog.projections.source import source_diff


class TaskChange(Frozen):
    task_id: str
    prompt: str
    before: float
    after: float


class Comparison(Frozen):
    before: CandidateRow
    after: CandidateRow
    source: str
    """A unified diff."""
    tasks: int
    """How many both have met."""
    difference: Lift | None
    """After less before, paired by task. Selection flatters it, unlike the lift on test."""
    fixed: list[TaskChange]
    """The tasks on which the score rose, by the size of the change."""
    broken: list[TaskChange]

    @classmethod
    def of(cls, setup: Setup, archive: Archive, before: Entry, after: Entry) -> Self:
        episodes = Episodes(setup.log, archive)
        shared = min(entry.episodes if entry.reportable else 0 for entry in (before, after))
        # Everyone meets the same episodes in the same order, so the shared ones come first.
        columns = [episodes.raced(entry)[:shared] for entry in (before, after)]
        floor = _floor(archive, episodes, [*columns[0], *columns[1]])
        old, new = (_task_means(column, floor, str) for column in columns)
        changes = [
            TaskChange(task_id=name, prompt=setup.tasks[name].prompt, before=was, after=new[name])
            for name, was in old.items()
        ]
        validation = [setup.tasks[name] for name in getattr(archive.split, "validation", ())]
        return cls._of(before, after, changes, validation)

    @classmethod
    def of_winners(cls, first: tuple[Setup, Archive], second: tuple[Setup, Archive]) -> Self:
        """Of two runs, in validation or test. A task has the id that the second gave it."""
        (before, old), (after, new) = _winner_scores(*first), _winner_scores(*second)
        if len({setup.suite.grader.name for setup, _ in (first, second)}) > 1:
            raise BadInput(
                "The runs have different graders, so their scores cannot be compared. "
                "Give one the other's grader with `evolog regrade`."
            )
        tasks = {_content(task): task for task in second[0].tasks.values()}
        changes = [
            TaskChange(task_id=tasks[key].id, prompt=tasks[key].prompt, before=was, after=new[key])
            for key, was in old.items()
            if key in new
        ]
        return cls._of(before, after, changes, list(second[0].tasks.values()))

    @classmethod
    def _of(cls, before: Entry, after: Entry, changes: list[TaskChange], tasks: list[Task]) -> Self:
        moved = sorted(changes, key=lambda change: -abs(change.after - change.before))
        return cls(
            before=CandidateRow.of(before),
            after=CandidateRow.of(after),
            source=source_diff(before.candidate, after.candidate),
            tasks=len(changes),
            difference=_difference(changes, _related(tasks)) if changes else None,
            fixed=[change for change in moved if change.after > change.before],
            broken=[change for change in moved if change.after < change.before],
        )


def predecessor(archive: Archive, entry: Entry) -> Entry | None:
    """What a candidate is compared with by default: its parent, or else the baseline."""
    other = archive.entries[entry.parent_id] if entry.parent_id else archive.baseline
    return None if other is entry else other


def _floor(archive: Archive, episodes: Episodes, compared: list[EpisodeFinished]) -> float:
    """The race's own. That takes every candidate's episodes, so it is found only if it matters."""
    entries = archive.entries.values()
    at_hand = [*(e.score for e in compared), *(e.standing.mean for e in entries if e.standing)]
    if all(episode.outcome == "scored" for episode in compared) or min(at_hand) >= 0:
        return 0.0
    return crash_floor(episode.score for entry in entries for episode in episodes.raced(entry))


def _winner_scores(setup: Setup, archive: Archive) -> tuple[Entry, dict[str, float]]:
    if not (winner := archive.best) or archive.regrading:
        raise BadInput(f"{setup.log.path.parent} has no scores yet. Resume it first.")
    episodes = Episodes(setup.log, archive)
    met = [*episodes.raced(winner), *(episodes.within(winner, "test") if archive.tested else ())]
    floor = crash_floor(episode.score for episode in met)
    return winner, _task_means(met, floor, lambda task_id: _content(setup.tasks[task_id]))


def _content(task: Task) -> str:
    """What makes a task the same in two runs: its input and its reference."""
    return digest([task.text, task.all_images, task.answer, bool(task.twin)])


def _task_means(
    episodes: list[EpisodeFinished], floor: float, key: Callable[[str], str]
) -> dict[str, float]:
    scores = defaultdict(list)
    for episode in episodes:
        scores[key(episode.task_id)].append(episode.score if episode.outcome == "scored" else floor)
    return {task_id: round(fmean(values), 10) for task_id, values in scores.items()}


def _difference(changes: list[TaskChange], groups: list[list[Task]]) -> Lift:
    import numpy as np

    from evolog.intervals import paired, span_of, tidy

    numbers = {task.id: number for number, group in enumerate(groups) for task in group}
    scores = np.array([(change.before, change.after) for change in changes])
    units = np.array([numbers[change.task_id] for change in changes], np.intp)
    mean, low, high = map(tidy, paired(scores[:, 1] - scores[:, 0], units, span_of(scores)))
    return Lift(mean=mean, low=low, high=high)


def _related(tasks: Sequence[Task]) -> list[list[Task]]:
    marks = [mark for task in tasks for mark in task.fingerprints]
    if len(set(marks)) == len(marks):  # Nothing is related, which needs no networkx to see.
        return [[task] for task in tasks]
    from evolog.tasks.splits import related_groups

    return related_groups(tasks)
