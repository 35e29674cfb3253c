"""Planning an evaluation: one candidate, on tasks that it was not selected on."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evolog.api import sources
from evolog.api.connections import fix_conditions
from evolog.api.host_code import HostCode, Reference
from evolog.api.memories import open_state, refuse_repeats
from evolog.api.options import resolve
from evolog.api.planning import Plan, graded, load_tasks
from evolog.api.run import PathLike
from evolog.api.starts import Start, as_design, read_start
from evolog.api.vetting import bundle_settings
from evolog.bridge.user_agent import agent_spec, require_agent, take_agent
from evolog.errors import BadInput
from evolog.events.candidates import Bundle
from evolog.events.lifecycle import LOGIC_VERSION, RunStarted
from evolog.methods import EVALUATE
from evolog.tasks.files import Source
from evolog.tasks.files.columns import listed
from evolog.tasks.loaded import Loaded, as_test, seen_among, with_limit
from evolog.trust import trust


def plan_evaluation(
    candidate: Start,
    test: Source,
    *,
    tools: Sequence[Reference] = (),
    config: str | Path | None = None,
    continual: bool = False,
    state: PathLike | None = None,
    state_out: PathLike | None = None,
    offline: bool = False,
    **given: Any,
) -> Plan:
    agent = take_agent(given)
    options = resolve({**given, "method": EVALUATE}, config, sources.suite_named(test))
    code = HostCode.load(options.get("grader"), tools, agent)
    start = read_start(candidate, bare_answers=code.grader is not None)
    bundle = start if isinstance(start, Bundle) else None
    settings = options.settings(**(bundle_settings(bundle, options) if bundle else {}))
    if bundle:
        code.require_tools(bundle.tools)
        require_agent(bundle.agent, agent)
        _adopt_grader(code, bundle)
    loaded = load_tasks(test, options, settings, code, offline)
    loaded, _ = graded(with_limit(_as_test(loaded), settings.limit, settings.seed), options, code)
    tested = [task for task in loaded.tasks if task.split == "test"]
    # A published split keeps its few overlaps, which were disclosed when it was loaded.
    same_split = bundle and loaded.published and bundle.suite.name == loaded.suite.name
    used = seen_among(tested, bundle.selection) if bundle else []
    if used and not (same_split and loaded.fixed):
        places = listed(loaded.places.get(task.id, task.id) for task in used)
        raise BadInput(
            f"{len(used)} of these tasks were used in the selection of this bundle, by prompt "
            f"or by group, so its score on them would flatter it: {places}. Leave them out."
        )
    if memories := open_state(as_design(start).candidate, continual, state, state_out):
        refuse_repeats(memories, tested)
    started = RunStarted(
        release=version("evolog"),
        logic_version=LOGIC_VERSION,
        settings=settings,
        suite=loaded.suite,
        starts=(as_design(start),),
        seen=bundle.selection if bundle else (),
        examples=bundle.examples if bundle else (),
        tools=code.tool_descriptions(),
        agent=bundle.agent if bundle else agent_spec(agent, None, ()),
        memories=memories,
    )
    if state_path := state_out and str(Path(state_out).resolve()):
        trust(state_path)
    conditions = fix_conditions(
        started,
        options.conditions(settings),
        code,
        task_files=loaded.files,
        state_path=state_path,
    )
    return Plan(started, loaded.tasks, conditions, code, {"test": len(tested)})


def _adopt_grader(code: HostCode, bundle: Bundle) -> None:
    own = bundle.suite.grader
    if code.grader_spec:
        code.grader_spec = code.grader_spec.model_copy(update={"labels": own.labels})
    elif own.is_users:
        raise BadInput(f"A bundle never loads code, so give its grader, {own.name}, with --grader.")
    else:
        code.grader_spec = own


def _as_test(loaded: Loaded) -> Loaded:
    fixed = all(task.split for task in loaded.tasks)
    if not loaded.suite.problems:
        return replace(loaded, tasks=as_test(loaded), fixed=fixed)
    twinned = {task.twin for task in loaded.tasks}
    tasks = [t if t.id in twinned else t.model_copy(update={"split": "test"}) for t in loaded.tasks]
    return replace(loaded, tasks=tasks, fixed=any(twinned))
