"""The commands that run the engine."""

import shlex
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from evolog.api import replaying, resuming, running
from evolog.api.connections import check_ready
from evolog.api.evaluating import plan_evaluation
from evolog.api.folders import refuse_occupied
from evolog.api.planning import Plan, plan_search
from evolog.api.run import Run
from evolog.demo import plan_demo
from evolog.errors import BadInput
from evolog.events.settings import Conditions, Settings
from evolog.report.figures import counted, dollars
from evolog.tasks.files import Columns
from evolog.tasks.suites import SuiteOptions
from evolog_cli.flags import Flag, Sectioned, flags, method_flags
from evolog_cli.options import (
    EPISODE_SETTINGS,
    PATH,
    TakesSuites,
    agent_options,
    base_solver_options,
    config_option,
    grader_option,
    ignored_yes,
    json_option,
    named_prompts,
    out_option,
    protocol_options,
    rubric_option,
    tool_option,
)
from evolog_cli.text import say
from evolog_cli.watching import watch


@click.command(cls=TakesSuites)
@click.argument("tasks")
@out_option
@click.option("--test", help="Held-out tasks, in place of a share of TASKS.")
@grader_option
@rubric_option
@click.option("--description", help="What the tasks are about, for the proposer.")
@click.option(
    "--start", multiple=True, help="A program, blocks or a bundle, in place of the seeds."
)
@tool_option
@config_option
@click.option(
    "--profile/--no-profile", default=True, help="Use the bundled settings for a suite. [on]"
)
@click.option("--dry-run", is_flag=True, help="Show the plan and stop. Needs no key or network.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@json_option
@agent_options
@click.option(
    "--prompt",
    "prompts",
    cls=Flag,
    heading="Your own agent",
    multiple=True,
    metavar="NAME=TEXT",
    callback=named_prompts,
    help="A prompt that it sends, which the search may rewrite. Also NAME=@file.",
)
@base_solver_options
@flags(Settings, "The search")
@flags(Conditions, "Endpoints and caps")
@flags(Columns, "Task files")
@flags(SuiteOptions, "Suites")
@method_flags()
def search(
    tasks: str, out: Path | None, dry_run: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Search for a better agent for TASKS: a file, a folder or a suite's name."""
    plan = plan_search(tasks, offline=dry_run, **options)
    folder = out or _new_folder(plan.started.settings.method)
    refuse_occupied(folder)
    if dry_run:
        return say(*_described(plan))
    check_ready(plan.started, plan.conditions)
    say(*_described(plan), err=True)
    if not yes and not (plan.estimate and plan.estimate.high_usd == 0):
        _confirm()
    return watch(folder, partial(running.start, plan, folder), as_json)


@click.command()
@out_option
@click.option("--model", help="Another model than SmolLM2-135M-Instruct.")
@click.option("--seed", type=int, help="Another split of the messages.")
@ignored_yes
def demo(out: Path | None, **options: Any) -> None:
    """Run a real search on an embedded model, with no key.

    The model both solves and proposes. The first run downloads it (270 MB).
    """
    plan, folder = plan_demo(**options), out or _new_folder("demo")
    check_ready(plan.started, plan.conditions)
    say(plan.started.suite.description, *_described(plan)[:2], err=True)
    watch(folder, partial(running.start, plan, folder))
    run = shlex.quote(str(folder))
    say(
        "",
        "Next, try:",
        f"  evolog archive {run}",
        f'  evolog infer --bundle {run} --question "My chain keeps slipping"',
        "  evolog search your-tasks.csv --model gpt-4o-mini --dry-run",
    )


@click.command(cls=Sectioned)
@click.argument("run", type=PATH)
@click.option(
    "--candidates", type=int, metavar="N", help="Extend the search to N proposals in all."
)
@click.option("--finish", is_flag=True, help="Stop searching, and select and test what there is.")
@click.option("--grader", help="Your grader as file.py:function, if it has moved.")
@tool_option
@json_option
@ignored_yes
@agent_options
@base_solver_options
@flags(Conditions, "Endpoints and caps")
@flags(Settings, "", without=["candidates"], hidden=True)
@method_flags(hidden=True)
def resume(run: Path, as_json: bool, **options: Any) -> None:
    """Continue RUN. No recorded reply is paid for again."""
    watch(Run(run).folder, partial(resuming.resume, run, **options), as_json)


@click.command(cls=TakesSuites)
@click.option("--bundle", help="A best.json, or a run's folder.")
@click.option("--program", help="A program or blocks, to run on --model.")
@click.option("--test", required=True, help="The tasks: a file or a suite.")
@out_option
@grader_option
@rubric_option
@tool_option
@config_option
@protocol_options
@json_option
@ignored_yes
@agent_options
@base_solver_options
@flags(
    Settings, "The model", only=[*EPISODE_SETTINGS, "judge_model", "judge_options", "seed", "limit"]
)
@flags(
    Conditions, "Endpoints and caps", without=["proposer_base_url", "proposer_price", "hard_cache"]
)
@flags(Columns, "Task files")
@flags(SuiteOptions, "Suites")
def evaluate(
    bundle: str | None, program: str | None, out: Path | None, as_json: bool, **options: Any
) -> None:
    """Score a bundle or a program on tasks that it was not selected on."""
    if bool(bundle) == bool(program):
        raise BadInput("Give either --bundle, or --program with --model.")
    plan = plan_evaluation(bundle or program or "", **options)
    folder = out or _new_folder("evaluate")
    watch(folder, partial(running.start, plan, folder), as_json)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Where the artifacts go.")
def replay(run: Path, out: Path) -> None:
    """Make the decisions of RUN again from its log alone, and write its artifacts."""
    replayed = replaying.replay(run, out)
    if replayed.decisions_checked:
        say("Every decision came out as recorded.")
    else:
        say("Skipped the decision check: the search logic has changed since this log was written.")
    say(f"Wrote {counted(len(replayed.artifacts), 'artifact')} to {out}.")


def _described(plan: Plan) -> list[str]:
    settings, sizes, estimate = plan.started.settings, plan.sizes, plan.estimate
    assert estimate
    proposer = f", proposing with {settings.proposer_model}" if settings.proposer_model else ""
    cost = "The price is unknown; --price gives it."
    if estimate.high_usd == 0:
        cost = "They cost nothing."
    elif estimate.low_usd is not None and estimate.high_usd is not None:
        cost = f"At a guess that is {dollars(estimate.low_usd)} to {dollars(estimate.high_usd)}."
    return [
        f"Search: {settings.method}, {counted(settings.candidates, 'proposal')}, "
        f"{'exhaustive' if settings.exhaustive else 'raced'}, on {settings.model}{proposer}",
        f"Tasks: {'at most ' if settings.hard else ''}{sizes['train']:,} train, "
        f"{sizes['validation']:,} validation, {sizes['test']:,} test, "
        f"with the grader {plan.started.suite.grader.name}",
        f"Estimate: {estimate.fewest_calls:,} to {estimate.most_calls:,} calls. {cost}",
    ]


def _confirm() -> None:
    try:
        agreed = click.confirm("Start?", err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise BadInput(
            "The search was not confirmed, and nothing was spent. --yes skips the question."
        )


def _new_folder(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")
