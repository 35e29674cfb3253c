"""What happens once the winner is frozen: the test, and the resampling control."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from evolog.engine.evaluation import Evaluator, Trial
from evolog.engine.journal import Journal
from evolog.engine.scoreboard import Column, Scoreboard, floor_of, group_numbers
from evolog.events.decisions import CandidatesTested, ControlMeasured, Lift, TestScore
from evolog.events.effects import FIRST_CONTROL_REPEAT, CallAnswered
from evolog.events.tasks import Task
from evolog.intervals import bootstrap, paired, span_of, tidy
from evolog.projections.archive import Archive, Entry
from evolog.projections.oracle import TaskBest
from evolog.projections.setup import Setup
from evolog.runtime.calls import total


async def open_test(
    setup: Setup, archive: Archive, evaluator: Evaluator, scoreboard: Scoreboard | None
) -> CandidatesTested:
    """Score the winner and the baseline on the same test draws."""
    assert archive.best and archive.split
    tasks = [setup.tasks[task_id] for task_id in archive.split.test]
    entries = {entry.id: entry for entry in (archive.best, archive.baseline) if entry}
    # A problem's hidden instances are met by the script written for its visible ones.
    twins = [setup.tasks[task.twin] for task in tasks if task.twin]
    await evaluator.measure(_trials(list(entries.values()), twins), "test")
    scores = await evaluator.measure(_trials(list(entries.values()), tasks), "test")
    columns = {name: Column(scores[i :: len(entries)]) for i, name in enumerate(entries)}
    tested = summarise_test(columns, tasks, evaluator.runtime.seed, has_baseline=bool(scoreboard))
    if not (twins and scoreboard):
        return tested
    oracle = await _test_oracle(archive, evaluator, tasks, scoreboard.task_bests())
    return tested.model_copy(update={"oracle": oracle})


def summarise_test(
    columns: Mapping[str, Column], tasks: Sequence[Task], seed: int, *, has_baseline: bool
) -> CandidatesTested:
    """The winner's column comes first, and the baseline's last."""
    floor, groups = floor_of(columns.values()), group_numbers(tasks)
    values = [column.ranked(floor) for column in columns.values()]
    scores = {}
    for (name, column), own in zip(columns.items(), values, strict=True):
        mean, low, high = map(tidy, bootstrap(own, groups, seed))
        outcomes = [score.outcome for score in column.scores]
        failed, unusable = outcomes.count("failed"), outcomes.count("unusable")
        scores[name] = TestScore(mean=mean, low=low, high=high, failed=failed, unusable=unusable)
    mean = low = high = 0.0  # A candidate gains exactly nothing over itself.
    if len(values) == 2:
        span = span_of(np.concatenate(values))
        mean, low, high = map(tidy, paired(values[0] - values[1], groups, span))
    lift = Lift(mean=mean, low=low, high=high) if has_baseline else None
    return CandidatesTested(scores=scores, lift=lift)


async def run_control(
    journal: Journal, evaluator: Evaluator, scoreboard: Scoreboard, test_tasks: Sequence[Task]
) -> ControlMeasured:
    """Draw the baseline afresh on validation, in whole passes, until as much has been spent."""
    baseline, tasks = journal.archive.baseline, scoreboard.tasks
    assert baseline and baseline.standing
    keys = _search_calls(journal.archive, evaluator, scoreboard)
    answers = (journal.find(CallAnswered, key) for key in keys)
    tokens = total(answer.usage.tokens if answer and answer.usage else None for answer in answers)
    by_tokens = bool(tokens and baseline.standing.tokens_per_task)
    search_spent = int(tokens or 0) if by_tokens else len(keys)
    per_task = baseline.standing.tokens_per_task if by_tokens else baseline.standing.calls_per_task
    passes = max(math.floor(search_spent / (per_task * len(tasks)) + 0.5), 1) if per_task else 1

    repeats = range(FIRST_CONTROL_REPEAT, FIRST_CONTROL_REPEAT + passes)
    trials = [trial for repeat in repeats for trial in _trials([baseline], tasks, repeat)]
    column = Column(await evaluator.measure(trials, "control"))
    floor = floor_of([column, *scoreboard.columns.values()])
    grid = column.ranked(floor).reshape(passes, len(tasks))
    bests = {
        task.id: TaskBest(score=0, candidate_id=baseline.id, repeat=repeats[best])
        for task, best in zip(tasks, grid.argmax(axis=0).tolist(), strict=True)
    }
    twinned = any(task.twin for task in test_tasks)
    return ControlMeasured(
        passes=passes,
        unit="tokens" if by_tokens else "calls",
        spent=sum((score.tokens or 0) if by_tokens else score.calls for score in column.scores),
        search_spent=search_spent,
        best_pass=tidy(grid.mean(axis=1).max()),
        oracle=tidy(grid.max(axis=0).mean()),
        test_oracle=await _test_oracle(journal.archive, evaluator, test_tasks, bests)
        if twinned
        else None,
    )


async def _test_oracle(
    archive: Archive, evaluator: Evaluator, tasks: Sequence[Task], bests: Mapping[str, TaskBest]
) -> float:
    assert archive.best
    unsolved = TaskBest(score=0, candidate_id=archive.best.id, repeat=0)
    trials = []
    for task in tasks:
        best = bests.get(task.twin or "", unsolved)
        entry = archive.entries[best.candidate_id]
        trials.append(Trial(entry.id, entry.candidate, task, best.repeat))
    column = Column(await evaluator.measure(trials, "test"))
    return tidy(column.ranked(floor_of([column])).mean())


def _search_calls(archive: Archive, evaluator: Evaluator, scoreboard: Scoreboard) -> list[str]:
    """The distinct calls behind the archive: the proposer's, and those of every episode."""
    keys = {key for origin in archive.origins for key in origin.calls}
    for entry in archive.entries.values():
        raced = [(task.id, repeat) for task, repeat in scoreboard.slots(entry.episodes)]
        for task_id, repeat in raced + [(probe.task_id, probe.repeat) for probe in entry.probes]:
            keys.update(evaluator.episode(entry.id, task_id, repeat).calls)
    return sorted(keys)


def _trials(entries: Sequence[Entry], tasks: Sequence[Task], repeat: int = 0) -> list[Trial]:
    return [Trial(entry.id, entry.candidate, task, repeat) for task in tasks for entry in entries]
