"""What a suite's loader is given and what it returns."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field, PrivateAttr

from evolog.errors import BadInput
from evolog.events.base import Frozen
from evolog.events.settings import Conditions
from evolog.events.tasks import Suite, Task
from evolog.tasks.data import Pin, benchmark_home, download, install, locate, read_pinned


class SuiteOptions(Frozen):
    """Which part of a suite to load, and from where."""

    data: Path | None = Field(None, description="Folder with local copies of a suite's files.")
    langs: str | None = Field(None, description="MGSM languages, such as en,de, or all.")
    per_lang: int | None = Field(None, ge=1, description="MGSM problems for each language.")
    offline: bool = Field(False, description="Raise NotDownloaded rather than download.")
    _conditions: Conditions = PrivateAttr(default_factory=Conditions)  # A field would be a flag.

    @property
    def conditions(self) -> Conditions:
        """The run's, which say what confines a benchmark's own code."""
        return self._conditions

    def under(self, conditions: Conditions) -> Self:
        options = self.model_copy()
        options._conditions = conditions
        return options


class TaskSet(NamedTuple):
    suite: Suite
    tasks: list[Task]


Loader = Callable[[SuiteOptions, int], TaskSet]
"""Loads a suite, given the options and the run's seed. Bad files raise `BadInput`."""


class NotDownloaded(BadInput):
    """A suite's files are not in the shared folder, and the options forbid a download."""

    def __init__(self, placeholder: TaskSet) -> None:
        name = placeholder.suite.name
        super().__init__(
            f"The files of {name} are not in {benchmark_home()}. "
            f"Run `evolog data prepare {name} --download`, or name a copy with --data."
        )
        self.placeholder = placeholder
        """Enough to plan a run: the tasks' count, groups, strata and splits, but no text."""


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
