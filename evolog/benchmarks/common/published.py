"""What the suites with published splits share. Their files are always checked against the pins."""

import gzip
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from evolog.events.tasks import Split, Suite, Task
from evolog.tasks.data import Pin, Release, benchmark_home, download, install, locate, read_pinned
from evolog.tasks.suites import NotDownloaded, SuiteOptions, TaskSet
from evolog.text import normalise

Record = dict[str, Any]
SplitRecords = list[tuple[Split, Record]]


def read_records(
    suite: Suite, release: Release, options: SuiteOptions, groups: Mapping[str, int] | None = None
) -> list[list[Record]]:
    """The records of each of the suite's files. `groups` counts each split's, for a dry run."""

    def placeholder() -> TaskSet:
        tasks = [
            Task(
                id=f"{suite.name}:{split}-{row}",
                prompt="",
                group=f"{suite.name}:{split}-{row % groups[split]}" if groups else None,
                split=split,
            )
            for split, size in release.sizes.items()
            for row in range(size)
        ]
        return TaskSet(suite, tasks)

    contents = published_files(release.files, options, placeholder)
    return list(map(_records, (pin.path.name for pin in release.files), contents))


def published_files(
    wanted: Sequence[Pin], options: SuiteOptions, placeholder: Callable[[], TaskSet]
) -> list[bytes]:
    """The files' checked contents: from `options.data`, else the shared folder or a download."""
    if options.data:
        return [read_pinned(pin, locate(pin, options.data)) for pin in wanted]
    home = benchmark_home()
    missing = [pin for pin in wanted if not (home / pin.path).exists()]
    if missing and options.offline:
        raise NotDownloaded(placeholder())
    install({pin: download(pin) for pin in missing})
    return [read_pinned(pin, home / pin.path) for pin in wanted]


def permuted(records: Sequence[Record]) -> SplitRecords:
    """AFlow's split: a fifth for validation, in the order of NumPy's frozen legacy generator."""
    import numpy

    order = numpy.random.RandomState(42).permutation(len(records))
    validation = math.ceil(len(records) / 5)
    return [
        ("validation" if place < validation else "test", records[row])
        for place, row in enumerate(order)
    ]


def file_per_split(files: Iterable[list[Record]], *splits: Split) -> SplitRecords:
    return [(split, record) for split, file in zip(splits, files, strict=True) for record in file]


def repeated_prompts(tasks: Sequence[Task]) -> list[tuple[str, str]]:
    """The ids of each task that search sees and the test task with the same prompt."""
    tested = {normalise(task.prompt): task.id for task in tasks if task.split == "test"}
    return [
        (task.id, same)
        for task in tasks
        if task.split != "test" and (same := tested.get(normalise(task.prompt)))
    ]


def disclose_repeats(suite: Suite, tasks: Sequence[Task]) -> None:
    if pairs := repeated_prompts(tasks):
        logging.getLogger("evolog").warning(
            "The published split of %s repeats %d of its prompts in test: %s.",
            suite.name,
            len(pairs),
            ", ".join(f"{seen} = {tested}" for seen, tested in pairs),
        )


def json_lines(content: bytes) -> list[Record]:
    # The standard library reads HumanEval+'s integers of any size; orjson does not.
    return [json.loads(line) for line in content.splitlines() if line.strip()]


def _records(name: str, content: bytes) -> list[Record]:
    if name.endswith(".json"):
        return list(json.loads(content))
    return json_lines(gzip.decompress(content) if name.endswith(".gz") else content)
