"""What a run was asked to do, the conditions it last ran under, and why it last paused."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from evolog.errors import EvologError
from evolog.events.lifecycle import (
    LOGIC_VERSION,
    ConditionsSet,
    DialectLearned,
    GraderRepaired,
    RunForked,
    RunPaused,
    RunStarted,
    TasksLoaded,
)
from evolog.events.settings import Conditions, Settings
from evolog.events.tasks import Suite, Task
from evolog.log.reader import Log


@dataclass
class Setup:
    log: Log
    started: RunStarted
    """With the grader as last repaired."""
    latest: ConditionsSet
    quirks: dict[str, set[str]] = field(default_factory=dict)
    pause: RunPaused | None = None
    fork: RunForked | None = None
    inherited: int = 0
    """The last event that came from the run this one was forked from."""

    @classmethod
    def of(cls, log: Log) -> Self:
        started = next(log.events(RunStarted), None)
        if started is None:
            raise EvologError(f"{log.path} does not begin with a run. Restore it from a copy.")
        setup = cls(log, started, ConditionsSet(conditions=Conditions(), prices={}))
        kinds = (ConditionsSet, GraderRepaired, DialectLearned, RunPaused, RunForked)
        for seq, _, event in log.records(kinds):
            match event:
                case ConditionsSet():
                    if _addresses(event) != _addresses(setup.latest):
                        setup.quirks.clear()
                    setup.latest, setup.pause = event, None
                case GraderRepaired():
                    suite = setup.suite.model_copy(update={"grader": event.grader})
                    setup.started = setup.started.model_copy(update={"suite": suite})
                case DialectLearned():
                    setup.quirks.setdefault(event.model, set()).add(event.quirk)
                case RunPaused():
                    setup.pause = event
                case RunForked():
                    setup.fork, setup.inherited = event, seq
        return setup

    @property
    def settings(self) -> Settings:
        return self.started.settings

    @property
    def suite(self) -> Suite:
        return self.started.suite

    @property
    def needs_fork(self) -> bool:
        """Whether it was begun under other search logic, and so cannot be resumed or checked."""
        return self.started.logic_version != LOGIC_VERSION

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.id: task for loaded in self.log.events(TasksLoaded) for task in loaded.tasks}


def _addresses(fixed: ConditionsSet) -> tuple[str | None, ...]:
    given = fixed.conditions
    return given.base_url or fixed.fallback_url, given.proposer_base_url, given.judge_base_url
