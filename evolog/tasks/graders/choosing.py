"""Fitting a grader to some tasks."""

from collections import Counter
from dataclasses import replace

from pydantic import Field

from evolog.errors import BadInput
from evolog.events.base import Frozen
from evolog.events.tasks import GraderSpec
from evolog.tasks.files.columns import listed
from evolog.tasks.graders import Grader, find_grader
from evolog.tasks.graders.suggest import suggest_grader
from evolog.tasks.graders.text import labels_of
from evolog.tasks.loaded import Loaded

_TASKS_PER_STRATUM = 6


class GraderOptions(Frozen):
    """Each field is a flag and a key of the config file."""

    rubric: str | None = Field(None, description="What the judge grader scores by.")


def with_grader(loaded: Loaded, spec: GraderSpec | None, options: GraderOptions) -> Loaded:
    """Apply the user's grader and rubric, and spread any labels over the splits."""
    suite, tasks = loaded.suite, loaded.tasks
    labels = (spec and spec.labels) or suite.grader.labels
    spec = spec or (suite.grader if suite.grader.name else GraderSpec(name=suggest_grader(tasks)))
    if options.rubric and spec.name != "judge":
        raise BadInput("--rubric is for --grader judge.")
    if not (labels or spec.is_users) and find_grader(spec.name).uses_labels:
        labels = labels_of(task for task in tasks if task.split != "test") or labels_of(tasks)
    spec = spec.model_copy(update={"labels": labels, "rubric": options.rubric or spec.rubric})
    sizes = Counter(task.answer for task in tasks)
    if labels and not loaded.published and len(tasks) >= _TASKS_PER_STRATUM * len(sizes):
        tasks = [task.model_copy(update={"stratum": task.answer}) for task in tasks]
    suite = suite.model_copy(update={"grader": spec})
    return replace(loaded, suite=suite, tasks=tasks)


def check_references(loaded: Loaded, grader: Grader) -> None:
    faults: dict[str, str] = {}
    for task in () if loaded.placeholder else loaded.tasks:
        try:
            grader.check(task)
        except ValueError as error:
            faults[loaded.places.get(task.id, f"task {task.id}")] = str(error)
            if len(faults) > 10:
                break
    if faults:
        (first, cause), *others = faults.items()
        more = f" The same goes for {listed(place for place, _ in others)}." if others else ""
        raise BadInput(
            f"The {grader.spec.name} grader cannot use {first}: {cause}.{more} "
            "Correct the tasks, or choose another --grader."
        )
