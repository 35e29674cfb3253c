"""Writing the log of a run that descends from another."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evolog.api.folders import drafting, new_run
from evolog.events import Event
from evolog.events.lifecycle import (
    LOGIC_VERSION,
    GraderRepaired,
    RunForked,
    RunPaused,
    RunStarted,
    TasksLoaded,
)
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.projections.setup import Setup
from evolog.report.artifacts import write_artifacts


def write_descendant(
    setup: Setup,
    log: Log,
    folder: Path,
    started: RunStarted,
    inherit: Callable[[Event, LogWriter], Event | None],
    mark: dict[str, Any],
    closing_events: Sequence[Event],
) -> None:
    """A new log: its start, what `inherit` makes of each old event, and the fork's mark."""
    own = (RunStarted, TasksLoaded, GraderRepaired, RunPaused)
    with new_run(folder):
        with drafting(folder) as writer:
            writer.append(started)
            writer.append(TasksLoaded(tasks=tuple(setup.tasks.values())))
            for seq, time_ms, old in log.records():
                if not isinstance(old, own) and (kept := inherit(old, writer)):
                    for ref in filter(None, set(kept.text_refs) & set(old.text_refs)):
                        writer.store(log.text(ref))
                    writer.append(kept, time_ms)
                if seq % 10_000 == 0:
                    writer.commit_now()
            at = log.last_seq()
            writer.append(RunForked(parent=log.hash_at(at).hex(), at=at, **mark))
            for event in closing_events:
                writer.append(event)
        with Log(folder) as written:
            write_artifacts(written, folder)


def inherited_start(setup: Setup, **changes: object) -> RunStarted:
    today = {"release": version("evolog"), "logic_version": LOGIC_VERSION}
    return setup.started.model_copy(update=today | changes)
