"""Starting a search or an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evolog.api.connections import check_ready
from evolog.api.driving import OnProgress, drive, ended
from evolog.api.evaluating import plan_evaluation
from evolog.api.folders import drafting, new_run, refuse_occupied
from evolog.api.host_code import Reference
from evolog.api.planning import Plan, plan_search
from evolog.api.run import PathLike, Run
from evolog.api.starts import Start
from evolog.concurrency import blocking
from evolog.errors import BadInput
from evolog.events.lifecycle import TasksLoaded
from evolog.runtime.programs import load_error
from evolog.sandbox.monty import Interpreter
from evolog.tasks.files import Source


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
    return ended(folder)


def dry_run(tasks: Source, *, out: PathLike | None = None, **options: Any) -> Plan:
    """Check a search and estimate its cost, with no key or network."""
    if out is not None:
        refuse_occupied(Path(out))
    return plan_search(tasks, offline=True, **options)


search = blocking(asearch)
evaluate = blocking(aevaluate)
start = blocking(astart)
