"""Running the engine on a log until it finishes or pauses, and closing it cleanly either way."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from evolog.api.connections import open_runtime
from evolog.api.host_code import HostCode
from evolog.api.memories import save_state_of
from evolog.api.run import Run
from evolog.engine.effects import RecordedEffects
from evolog.engine.evaluation import Evaluator
from evolog.engine.journal import Journal
from evolog.engine.method import RunInfo
from evolog.engine.search import Search
from evolog.engine.starvation import Starvation
from evolog.errors import Paused
from evolog.events import Event
from evolog.events.lifecycle import RunPaused
from evolog.log.format import LOG_NAME
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.methods import find_method
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.projections.spend import Spend
from evolog.report.artifacts import REPORTS, write_artifacts, write_bundle
from evolog.text import well_formed

_PROGRESS_INTERVAL_S = 0.25


@dataclass(frozen=True)
class Progress:
    """The live state of a run. Read it, and keep neither part."""

    archive: Archive
    spend: Spend
    proposals_wanted: int
    winding_down: bool


OnProgress = Callable[[Progress], None]


async def drive(
    folder: Path, code: HostCode, opening: Sequence[Event], progress: OnProgress | None
) -> None:
    """The caller holds the lock. If this is cancelled, it pauses the run and then gives way."""
    try:
        with closing(LogWriter(folder / LOG_NAME)) as writer, Log(folder) as log:
            for event in opening:
                writer.append(event)
            await writer.commit()
            for name in REPORTS:  # After a kill they would tell of an earlier state.
                (folder / name).unlink(missing_ok=True)
            setup = Setup.of(log)
            journal = Journal(log, writer, setup.inherited)
            try:
                await _run(setup, journal, code, progress)
            finally:
                journal.save_snapshot()
    finally:
        with Log(folder) as log:
            write_artifacts(log, folder)


def ended(folder: Path) -> Run:
    """The run as its caller gets it, done or paused."""
    with Log(folder) as log:
        setup = Setup.of(log)
        save_state_of(setup)
    if setup.pause:
        logging.getLogger("evolog").warning(f"Paused. {setup.pause.message}", extra={"pause": True})
    return Run(folder)


async def check_decisions(setup: Setup) -> None:
    """Make every recorded decision again, from the log alone. Raises `Diverged`."""
    journal = Journal(setup.log, None, setup.inherited)
    async with open_runtime(setup.started, journal, HostCode(), None, {}) as (runtime, effects):
        await _search(setup, journal, effects, Evaluator(journal, runtime, 1)).run()


async def _run(setup: Setup, journal: Journal, code: HostCode, progress: OnProgress | None) -> None:
    async with open_runtime(setup.started, journal, code, setup.latest, setup.quirks) as (
        runtime,
        effects,
    ):
        effects.starvation = Starvation()
        evaluator = Evaluator(journal, runtime, setup.latest.conditions.concurrency)
        archive, pause = journal.archive, None

        def report() -> None:
            if progress:
                wanted = archive.proposals_wanted(setup.settings)
                progress(Progress(archive, journal.spend, wanted, pause is not None))

        async def keep_reporting() -> None:
            while True:
                report()
                await asyncio.sleep(_PROGRESS_INTERVAL_S)

        reporter = asyncio.create_task(keep_reporting())
        try:
            search = _search(setup, journal, effects, evaluator)
            await search.run(lambda: write_bundle(setup, archive, setup.log.path.parent))
        except Paused as paused:
            pause = paused
        except asyncio.CancelledError:
            pause = Paused("interrupted", "It was interrupted.")
            raise
        except Exception as error:
            pause = Paused("error", f"It stopped on an error: {error}")
            raise
        finally:
            try:
                if pause:
                    await effects.wind_down(pause)
            finally:
                reporter.cancel()
                if pause:
                    journal.record(RunPaused(reason=pause.reason, message=well_formed(str(pause))))
        report()


def _search(
    setup: Setup, journal: Journal, effects: RecordedEffects, evaluator: Evaluator
) -> Search:
    started = setup.started
    info = RunInfo(
        setup.settings, setup.suite, evaluator.runtime.grader, started.tools, started.agent
    )
    return Search(setup, journal, effects, evaluator, find_method(setup.settings.method)(info))
