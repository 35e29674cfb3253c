"""Scoring a run's recorded answers with another grader, into a new run."""

from pathlib import Path
from typing import Any

from evolog.api.connections import fix_conditions
from evolog.api.driving import OnProgress, drive
from evolog.api.host_code import HostCode, Reference
from evolog.api.inheriting import inherited_start, write_descendant
from evolog.api.options import flag, resolve
from evolog.api.run import PathLike, Run
from evolog.concurrency import blocking
from evolog.errors import BadInput
from evolog.events import Event
from evolog.events.effects import INHERITED, EffectRecorded, EpisodeFinished, is_grade
from evolog.events.settings import Conditions
from evolog.log.lock import locked
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.sandbox.backends import require_backend
from evolog.tasks.graders import make_grader
from evolog.tasks.graders.choosing import GraderOptions, check_references, with_grader
from evolog.tasks.loaded import Loaded

_JUDGE_OPTIONS = ("rubric", "judge_model", "judge_options")


async def aregrade(
    run: PathLike,
    grader: Reference,
    *,
    out: PathLike,
    progress: OnProgress | None = None,
    **given: Any,
) -> Run:
    """The solver is not called, and the search's decisions stand as they were made."""
    with Log(Path(run)) as live, Log(Path(run), live.last_seq()) as log:
        setup, archive = Setup.of(log), Archive.of(log)
        options, code = resolve(given, profile=False), HostCode.load(grader)
        if other := [
            name
            for name in options.values
            if name not in (*Conditions.model_fields, *_JUDGE_OPTIONS)
        ]:
            raise BadInput(
                f"A regrade changes only the grader. For {flag(other[0])}, use `evolog fork`."
            )
        if not (archive.leader_id or archive.tested) or archive.regrading:
            raise BadInput("The run has no scores yet. Resume it first.")
        loaded = Loaded(setup.suite, list(setup.tasks.values()), published=True)
        loaded = with_grader(loaded, code.grader_spec, options.pick(GraderOptions))
        new_grader = make_grader(loaded.suite.grader, code.grader)
        _refuse_unrepeatable(setup, new_grader.language is not None)
        check_references(loaded, new_grader)
        judge = {name: options.get(name) for name in _JUDGE_OPTIONS[1:] if options.get(name)}
        started = inherited_start(
            setup, suite=loaded.suite, settings=setup.settings.model_copy(update=judge)
        )
        code.tool_paths = setup.latest.tool_paths
        conditions = options.conditions(started.settings, setup.latest.conditions)
        fixed = fix_conditions(
            started, conditions, code, setup.latest, task_files={}, state_path=None
        )
        if new_grader.language:
            require_backend(conditions)

        def inherit(event: Event, writer: LogWriter) -> Event | None:
            if is_grade(event):
                return None
            if not isinstance(event, EpisodeFinished):
                return event
            for ref in filter(None, event.text_refs):
                writer.store(log.text(ref))
            original = writer.store(event.model_dump_json(exclude_none=True))
            return EffectRecorded(key=INHERITED + event.lookup_key, result=original)

        mark = {"test_openings": archive.test_openings, "regraded": True}
        write_descendant(setup, log, Path(out), started, inherit, mark, [fixed])
    with locked(Path(out)):
        await drive(Path(out), code, (), progress)
    return Run(out)


regrade = blocking(aregrade)


def _refuse_unrepeatable(setup: Setup, runs_code: bool) -> None:
    if make_grader(setup.suite.grader).tools:
        raise BadInput(
            "These episodes were graded on their environments, which the log does not hold."
        )
    if runs_code and any("llm" in (e.abilities or ()) for e in setup.log.events(EpisodeFinished)):
        raise BadInput(
            "Some solutions call the model as they run, so they cannot be regraded for free."
        )
