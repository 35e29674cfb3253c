"""Continuing a run. Whatever would change its meaning is refused before anything is spent."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evolog.api.connections import check_ready, fix_conditions
from evolog.api.driving import OnProgress, drive, ended
from evolog.api.host_code import HostCode, Reference
from evolog.api.options import Options, flag, resolve
from evolog.api.repairing import require_same_grades
from evolog.api.run import PathLike, Run
from evolog.bridge.user_agent import AGENT_OPTIONS, require_agent, take_agent
from evolog.concurrency import blocking
from evolog.errors import BadInput
from evolog.events import Event
from evolog.events.decisions import FinishRequested, SearchExtended
from evolog.events.lifecycle import GraderRepaired
from evolog.events.settings import Conditions
from evolog.log.lock import locked
from evolog.log.reader import Log
from evolog.log.verify import verify_chain
from evolog.methods import EVALUATE
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.report.artifacts import write_artifacts
from evolog.tasks.data import file_hash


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
                return ended(folder)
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
    return ended(folder)


resume = blocking(aresume)


def _commands(setup: Setup, archive: Archive, candidates: int | None, finish: bool) -> list[Event]:
    made, wanted = len(archive.proposals), archive.proposals_wanted(setup.settings)
    if setup.settings.method == EVALUATE and (finish or candidates is not None):
        raise BadInput("An evaluation has no search to extend or finish. Resume it as it is.")
    if finish and candidates is not None:
        raise BadInput("Give either --finish or --candidates.")
    if finish and not archive.leader_id:
        raise BadInput("Nothing has been measured yet, so there is nothing to select. Resume it.")
    if finish and archive.finished:
        untested = archive.split and archive.split.test and not archive.tested  # After a regrade.
        return [SearchExtended(candidates=made), FinishRequested()] if untested else []
    if finish:
        only_test_left = archive.winner_id and not setup.settings.control
        return [] if archive.finish_requested or only_test_left else [FinishRequested()]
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
    if setup.needs_fork:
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
