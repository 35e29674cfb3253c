"""Starting, resuming and replaying runs."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evolog.agents.programs import load_error
from evolog.api.blocking import blocking
from evolog.api.connections import check_ready, fix_conditions
from evolog.api.driving import (
    OnProgress,
    check_decisions,
    drafting,
    drive,
    new_run,
    refuse_occupied,
)
from evolog.api.evaluating import plan_evaluation
from evolog.api.host_code import HostCode, Reference
from evolog.api.memories import save_state_of
from evolog.api.options import Options, flag, resolve
from evolog.api.own_agent import AGENT_OPTIONS, require_agent, take_agent
from evolog.api.planning import Plan, plan_search
from evolog.api.repairing import require_same_grades
from evolog.api.run import PathLike, Run
from evolog.api.starts import Start
from evolog.errors import BadInput
from evolog.events import Event
from evolog.events.decisions import FinishRequested, SearchExtended
from evolog.events.lifecycle import LOGIC_VERSION, GraderRepaired, TasksLoaded
from evolog.events.settings import Conditions
from evolog.log.format import LOG_NAME
from evolog.log.lock import locked
from evolog.log.reader import Log
from evolog.log.verify import verify, verify_chain
from evolog.methods import EVALUATE
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.projections.summary import Summary
from evolog.report.artifacts import write_artifacts
from evolog.sandbox.monty import Interpreter
from evolog.tasks.data import file_hash
from evolog.tasks.files import Source

_log = logging.getLogger("evolog")


async def asearch(
    tasks: Source,
    *,
    out: PathLike,
    model: str | None = None,
    method: str | None = None,
    grader: Reference | None = None,
    test: Source | None = None,
    start: Start | Sequence[Start] = (),
    tools: Sequence[Reference] = (),
    agent: Reference | None = None,
    prompts: Mapping[str, str] | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Run:
    """Search for a better agent for the tasks, and return the run once it is done or paused.

    `options` are the flags of `evolog search`, with underscores for dashes.
    """
    options |= {"model": model, "method": method, "grader": grader, "agent": agent}
    plan = plan_search(tasks, test=test, start=start, tools=tools, prompts=prompts, **options)
    return await astart(plan, out, progress)


async def aevaluate(
    candidate: Start,
    test: Source,
    *,
    out: PathLike,
    progress: OnProgress | None = None,
    **options: Any,
) -> Run:
    """Score a bundle, or a program under `model=`, on tasks that it was not selected on."""
    return await astart(plan_evaluation(candidate, test, **options), out, progress)


async def astart(plan: Plan, out: PathLike, progress: OnProgress | None = None) -> Run:
    """Start a run that has been planned."""
    check_ready(plan.started, plan.conditions)
    async with Interpreter() as interpreter:
        for design in plan.started.starts:
            if error := await load_error(interpreter, design.candidate.program):
                raise BadInput(f"The program {design.name} cannot be loaded: {error}")
    folder = Path(out)
    with new_run(folder):
        with drafting(folder) as writer:
            for event in (plan.started, TasksLoaded(tasks=tuple(plan.tasks)), plan.conditions):
                writer.append(event)
        await drive(folder, plan.code, (), progress)
    return _ended(folder)


async def aresume(
    run: PathLike,
    *,
    candidates: int | None = None,
    finish: bool = False,
    grader: Reference | None = None,
    tools: Sequence[Reference] = (),
    progress: OnProgress | None = None,
    **options: Any,
) -> Run:
    """Continue a run. `candidates` extends it to that many proposals; `finish` ends it now.

    `options` may change the caps, the prices, the concurrency and the addresses.
    """
    folder = Run(run).folder
    with locked(folder):
        with Log(folder) as log:
            if missing := log.missing_part():
                raise BadInput(missing)
            setup, archive = Setup.of(log), Archive.of(log)
            named = {name: options.pop(name, None) for name in AGENT_OPTIONS}
            given = resolve(options, profile=False, method=setup.settings.method)
            _refuse_changed_settings(setup, given)
            opening = _commands(setup, archive, candidates, finish)
            if archive.finished and not opening:
                write_artifacts(log, folder)
                return _ended(folder)
            if not (os.access(folder, os.W_OK) and os.access(log.path, os.W_OK)):
                raise BadInput(f"{folder} is read-only. Copy it, or `evolog fork` it elsewhere.")
            verify_chain(log)
            _refuse_changed_inputs(setup, folder)
            code = _host_code(setup, grader, tools)
            code.agent = take_agent(named, setup.latest.agent)
            require_agent(setup.started.agent, code.agent)
            conditions = given.conditions(setup.settings, setup.latest.conditions)
            fixed = fix_conditions(setup.started, conditions, code, setup.latest)
            check_ready(setup.started, fixed)
            opening += await _repair(setup, code)
        await drive(folder, code, [fixed, *opening], progress)
    return _ended(folder)


@dataclass(frozen=True)
class Replayed:
    decisions_checked: bool
    """False if the log comes from a release whose search logic differs from this one's."""
    artifacts: list[Path]


async def areplay(run: PathLike, out: PathLike) -> Replayed:
    """Check a log and each decision in it, and write its artifacts. Needs no model or key."""
    with Log(Path(run)) as live, Log(Path(run), live.last_seq()) as log:
        verify(log)
        setup, folder = Setup.of(log), Path(out)
        if not (folder.is_dir() and folder.samefile(log.path.parent)):
            _refuse_overwriting(folder)
        if same_logic := setup.started.logic_version == LOGIC_VERSION:
            await check_decisions(setup)
        return Replayed(same_logic, write_artifacts(log, folder))


search = blocking(asearch)
evaluate = blocking(aevaluate)
start = blocking(astart)
resume = blocking(aresume)
replay = blocking(areplay)


def _refuse_overwriting(folder: Path) -> None:
    """The artifacts of an earlier replay may be replaced, but nothing else."""
    if folder.is_file() or (folder / LOG_NAME).exists():
        raise BadInput(f"{folder} is a file, or holds another run. Give another --out.")
    try:
        Summary.model_validate_json((folder / "summary.json").read_bytes())
    except (OSError, ValidationError):
        refuse_occupied(folder)


def _ended(folder: Path) -> Run:
    run = Run(folder)
    with Log(folder) as log:
        setup = Setup.of(log)
        save_state_of(setup, Archive.of(log))
    if setup.pause:
        _log.warning(f"Paused. {setup.pause.message}", extra={"pause": True})
    return run


def _commands(setup: Setup, archive: Archive, candidates: int | None, finish: bool) -> list[Event]:
    made, wanted = len(archive.proposals), archive.extended_to or setup.settings.candidates
    if setup.settings.method == EVALUATE and (finish or candidates is not None):
        raise BadInput("An evaluation has no search to extend or finish. Resume it as it is.")
    if finish and candidates is not None:
        raise BadInput("Give either --finish or --candidates.")
    if finish and not archive.leader_id:
        raise BadInput("Nothing has been measured yet, so there is nothing to select. Resume it.")
    if finish:
        return [] if archive.finish_requested or archive.winner_id else [FinishRequested()]
    if archive.finish_requested and candidates is not None and candidates >= made:
        return [SearchExtended(candidates=candidates)]  # It may have candidates left to measure.
    if candidates is None or (candidates == wanted and (made == wanted or not archive.stop_reason)):
        return []
    if candidates <= made:
        raise BadInput(
            f"--candidates counts all of a run's proposals, and it has made {made}. "
            "Give a larger number, or end the search with --finish."
        )
    return [SearchExtended(candidates=candidates)]


def _refuse_changed_settings(setup: Setup, given: Options) -> None:
    was = {**dict(setup.settings), **setup.settings.method_options}
    for name, value in given.values.items():
        if name not in Conditions.model_fields and was.get(name) != value:
            raise BadInput(
                f"{flag(name)} was {was.get(name)} and cannot change to {value} within a run. "
                "`evolog fork` starts a new run from this one with other settings."
            )


def _refuse_changed_inputs(setup: Setup, folder: Path) -> None:
    fork = f"`evolog fork {folder} --out NEW` goes on from the recorded work"
    if setup.started.logic_version != LOGIC_VERSION:
        release = setup.started.release
        raise BadInput(
            f"The search logic has changed since evolog {release} began this run. {fork}."
        )
    for path, recorded in setup.latest.task_files.items():
        if Path(path).is_file() and file_hash(path) != recorded:
            raise BadInput(
                f"The task data in {path} has changed since the run began. Restore it, or start a "
                f"new search on it. {fork}, with the tasks as they were."
            )


def _host_code(setup: Setup, grader: Reference | None, tools: Sequence[Reference]) -> HostCode:
    recorded = setup.suite.grader
    code = HostCode.load(grader or setup.latest.grader_path, tools or setup.latest.tool_paths)
    code.require_tools(setup.started.tools)
    if recorded.is_users and not code.grader:
        raise BadInput(f"This run is graded by your {recorded.name}. Give it again with --grader.")
    if code.grader_spec and not recorded.is_users and code.grader_spec.name != recorded.name:
        raise BadInput(f"The grader was {recorded.name}. To change it, use `evolog regrade`.")
    return code


async def _repair(setup: Setup, code: HostCode) -> list[Event]:
    recorded, spec = setup.suite.grader, code.grader_spec
    # Of a function given in Python only its own lines are hashed, so it is always checked.
    if not (spec and spec.is_users) or (
        code.grader_path and spec.source_hash == recorded.source_hash
    ):
        return []
    await require_same_grades(setup, code)
    repaired = recorded.model_copy(update={"name": spec.name, "source_hash": spec.source_hash})
    return [GraderRepaired(grader=repaired)] if repaired != recorded else []
