"""From what the user names as tasks to one checked list of them, with its grader."""

import difflib
import logging
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evolog.api.options import Options
from evolog.errors import BadInput
from evolog.events.settings import Conditions
from evolog.events.tasks import GraderSpec, Split, Suite, Task
from evolog.tasks.data import file_hash
from evolog.tasks.files import Columns, Source, read_records, suggest_grader, to_tasks
from evolog.tasks.files.columns import column_key, listed
from evolog.tasks.graders import Grader
from evolog.tasks.graders.text import labels_of
from evolog.tasks.splits import limited
from evolog.tasks.suites import NotDownloaded, SuiteOptions, load_benchmark_path, suite_names
from evolog.tasks.suites.folders import recognise
from evolog.tasks.suites.scripted import read_scripted

_log = logging.getLogger("evolog")
_LABELLED = ("labels", "labels-f1", "lawbench")
_TASKS_PER_STRATUM = 6


@dataclass(frozen=True)
class Loaded:
    suite: Suite
    tasks: list[Task]
    places: dict[str, str] = field(default_factory=dict)
    """Where in its file each task is, for messages."""
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each file that was read, by its path."""
    published: bool = False
    fixed: bool = False
    """Whether the source fixed every split."""
    placeholder: bool = False
    """The tasks have the right number but no text, because they have not been downloaded."""


def suite_named(source: Source) -> str | None:
    """The suite that a source stands for, if it is not a file or records."""
    if not isinstance(source, str | os.PathLike):
        return None
    text = os.fspath(source)
    if text.startswith("benchmark:"):
        return text.removeprefix("benchmark:").partition("/")[0]
    if text.lower() in suite_names() and not Path(text).is_file():
        return text.lower()
    if not Path(text).is_dir():
        return None
    if name := recognise(Path(text)):
        return name
    raise BadInput(
        f"{text} is a folder in no layout that evolog knows. Name a task file in it, or name "
        f"its suite and add --data {text}."
    )


def load(source: Source, options: Options, seed: int, *, offline: bool, answers: bool) -> Loaded:
    name = suite_named(source)
    if name is None:
        return _load_records(source, options, seed, answers)
    text = str(source)
    folder = {} if text.lower() == name or text.startswith("benchmark:") else {"data": text}
    suite_options = options.pick(SuiteOptions, offline=offline, **folder)
    suite_options = suite_options.under(options.pick(Conditions))
    try:
        path = text if text.startswith("benchmark:") else name
        return Loaded(*load_benchmark_path(path, suite_options, seed), published=True)
    except NotDownloaded as absent:
        return Loaded(*absent.placeholder, published=True, placeholder=True)


def with_test(main: Loaded, test: Loaded) -> Loaded:
    """The test tasks stay whole. Whatever they are related to leaves the search instead."""
    held_out = as_test(test)
    marks = {mark for task in held_out for mark in task.fingerprints}
    own = [task for task in main.tasks if task.split != "test"]
    # A published split is kept as published, with its overlaps disclosed when it is loaded.
    fixed = main.published and test.published and all(task.split for task in own)
    kept = own if fixed else [task for task in own if marks.isdisjoint(task.fingerprints)]
    if own and not kept:
        raise BadInput("Every task is also in --test, by its prompt or its group. Give other ones.")
    if len(kept) < len(own):
        _log.warning(
            f"{len(own) - len(kept)} tasks are left out, as --test has their prompt or group."
        )
    taken = {task.id for task in kept}
    names = {task.id: f"test/{task.id}" if task.id in taken else task.id for task in held_out}
    return replace(
        main,
        tasks=kept + [task.model_copy(update={"id": names[task.id]}) for task in held_out],
        places=main.places | {names[name]: place for name, place in test.places.items()},
        files=main.files | test.files,
        placeholder=main.placeholder or test.placeholder,
    )


def as_test(loaded: Loaded) -> list[Task]:
    tasks = [task for task in loaded.tasks if task.split in (None, "test") or not loaded.published]
    if not tasks:
        name = loaded.suite.name
        raise BadInput(f"Those tasks of {name} are for searching. Test on benchmark:{name}/test.")
    return [task.model_copy(update={"split": "test"}) for task in tasks]


def with_limit(loaded: Loaded, limit: int | None, seed: int) -> Loaded:
    if limit is None:
        return loaded
    splits: list[Split | None] = [None, "train", "validation", "test"]
    parts = ([t for t in loaded.tasks if t.split == split and not t.twin] for split in splits)
    kept = {task.id for part in parts for task in limited(part, limit, seed)}
    return replace(loaded, tasks=[task for task in loaded.tasks if (task.twin or task.id) in kept])


def with_grader(loaded: Loaded, spec: GraderSpec | None, options: Options) -> Loaded:
    """Apply the user's grader, rubric and description, and spread any labels over the splits."""
    suite, tasks = loaded.suite, loaded.tasks
    labels = (spec and spec.labels) or suite.grader.labels
    spec = spec or suite.grader
    if options.get("rubric") and spec.name != "judge":
        raise BadInput("--rubric is for --grader judge.")
    if spec.name in _LABELLED and not labels:
        labels = labels_of(task for task in tasks if task.split != "test") or labels_of(tasks)
    spec = spec.model_copy(
        update={"labels": labels, "rubric": options.get("rubric") or spec.rubric}
    )
    sizes = Counter(task.answer for task in tasks)
    if labels and not loaded.published and len(tasks) >= _TASKS_PER_STRATUM * len(sizes):
        tasks = [task.model_copy(update={"stratum": task.answer}) for task in tasks]
    description = options.get("description") or suite.description
    suite = suite.model_copy(update={"grader": spec, "description": description})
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


def seen_among(tasks: Sequence[Task], seen: Collection[str]) -> list[Task]:
    marks = set(seen)
    return [task for task in tasks if not marks.isdisjoint(task.fingerprints)] if marks else []


def _load_records(source: Source, options: Options, seed: int, answers: bool) -> Loaded:
    files = {}
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            nearby = [*suite_names(), *map(str, path.parent.glob("*.*"))]
            for close in difflib.get_close_matches(str(path), nearby, 1, 0.7):
                raise BadInput(f"{source} is neither a file nor a suite. Did you mean {close}?")
            raise BadInput(
                f"{source} is neither a file nor one of the suites: {', '.join(suite_names())}."
            )
        if path.is_file():
            files = {str(path.resolve()): file_hash(path)}
    columns = options.pick(Columns)
    records = read_records(source, columns)
    if _holds_scripts(records.rows[0][1], columns):
        rows, test_frac = [row for _, row in records.rows], float(options.get("test_frac") or 0)
        return Loaded(*read_scripted(rows, records.name, test_frac, seed), files=files)
    tasks = to_tasks(records, columns, answers_required=answers)
    numbers = (number for number, _ in records.rows)
    places = {t.id: f"row {n} of {records.name}" for n, t in zip(numbers, tasks, strict=True)}
    # The file's name stays out, so that the same tasks give the same artifacts in any format.
    return Loaded(
        Suite(name="tasks", grader=GraderSpec(name=suggest_grader(tasks))), tasks, places, files
    )


def _holds_scripts(names: Collection[str], columns: Columns) -> bool:
    """Questions too may have a task_id and a description, beside a prompt or chosen as one."""
    chosen = columns.prompt_column or columns.template
    is_question = chosen or "answer" in names or columns.prompt_keys() & {*map(column_key, names)}
    return "task_id" in names and "description" in names and not is_question
