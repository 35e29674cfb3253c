"""From what the user names as tasks to one checked list of them, with its grader."""

import os
from pathlib import Path

from evolog.api.options import Options
from evolog.errors import BadInput
from evolog.events.settings import Conditions
from evolog.tasks.files import Columns, Source
from evolog.tasks.files.load import load_file
from evolog.tasks.loaded import Loaded
from evolog.tasks.suites import (
    NotDownloaded,
    find_suite,
    load_benchmark_path,
    recognise,
    suite_names,
)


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
        return load_file(
            source,
            options.pick(Columns),
            seed,
            float(options.get("test_frac") or 0),
            answers=answers,
        )
    text = str(source)
    folder = {} if text.lower() == name or text.startswith("benchmark:") else {"data": text}
    suite_options = options.pick(
        find_suite(name).options, offline=offline, **folder, **options.of_suites
    )
    suite_options = suite_options.under(options.pick(Conditions))
    try:
        path = text if text.startswith("benchmark:") else name
        return Loaded(*load_benchmark_path(path, suite_options, seed), published=True)
    except NotDownloaded as absent:
        return Loaded(*absent.placeholder, published=True, placeholder=True)
