"""Branching off from a run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evolog.api.connections import fix_conditions
from evolog.api.host_code import HostCode
from evolog.api.inheriting import inherited_start, write_descendant
from evolog.api.options import Options, flag, resolve
from evolog.api.run import PathLike, Run
from evolog.engine.method import Method, RunInfo
from evolog.errors import BadInput
from evolog.events import Event
from evolog.events import decisions as d
from evolog.events.effects import EffectRecorded, EpisodeFinished, is_grade
from evolog.events.lifecycle import ConditionsSet, RunPaused, RunStarted
from evolog.events.settings import Conditions, Role, Settings
from evolog.events.tasks import Suite
from evolog.log.reader import Log
from evolog.methods import EVALUATE, find_method
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.projections.spend import Spend
from evolog.tasks.graders import make_grader

_SPLIT_SETTINGS = ("train_frac", "test_frac", "limit", "hard", "hard_keep")
_EPISODE_SETTINGS = ("seed", "exhaustive", "judge_model", "judge_options")
_PRICES: dict[Role, str] = {"solver": "price", "proposer": "proposer_price", "judge": "judge_price"}
_RANKINGS = (
    d.StepRaced,
    d.CandidateProbed,
    d.BaselineChosen,
    d.WinnerSelected,
    d.ControlMeasured,
    d.CandidatesTested,
    d.MemoriesKept,
)


def fork(
    run: PathLike, out: PathLike, *, at: int | None = None, remeasure: bool = False, **options: Any
) -> Run:
    """A new, paused run that has the split, archive and replies of another as of event `at`.

    The candidates are measured again if the options change how an episode goes, or with
    `remeasure`.
    """
    with Log(Run(run, at).log_path) as whole:
        last = whole.last_seq()
        setup, archive = Setup.of(whole), Archive.of(whole)
        if archive.regrading:
            raise BadInput("This run's regrading is not finished. Resume it first.")
        with Log(Path(run), at or last) as log:
            started, conditions = _changed(setup, log, options)
            is_outdated = _outdated(setup, started, remeasure=remeasure)
            write_descendant(
                setup,
                log,
                Path(out),
                started,
                lambda event, _: None if is_outdated(event) else event,
                {"test_openings": archive.test_openings},
                [conditions, RunPaused(reason="forked", message="It has just been forked.")],
            )
    return Run(out)


def _changed(setup: Setup, log: Log, given: dict[str, Any]) -> tuple[RunStarted, ConditionsSet]:
    old = setup.settings
    options = resolve(given, profile=False, method=old.method)
    method_name = options.get("method") or old.method
    if method_name != old.method and EVALUATE in (method_name, old.method):
        raise BadInput("An evaluation and a search cannot be forked into each other.")
    method = find_method(method_name)
    allowed = {*Settings.model_fields, *Conditions.model_fields, *method.Options.model_fields}
    for name in options.values:
        if name in _SPLIT_SETTINGS or name not in allowed:
            other = "`evolog regrade`" if name in ("grader", "rubric") else "a new search"
            raise BadInput(
                f"A fork keeps the tasks, split and grader. For {flag(name)}, use {other}."
            )
    values = {**dict(old), **old.method_options, **options.values}
    if method_name != old.method:  # It gets its own number of proposals, on top of those made.
        del values["candidates"]
        values |= _switched_defaults(old, method) | options.values
        own = Options(values).settings().candidates
        values["candidates"] = len(Archive.of(log).proposals) + own
    settings = Options(values).settings()
    started = inherited_start(setup, settings=settings)
    method(RunInfo(settings, setup.suite, make_grader(setup.suite.grader), started.tools))

    earlier = _inherited_conditions(setup, settings)
    code = HostCode(grader_path=earlier.grader_path, tool_paths=earlier.tool_paths)
    conditions = options.conditions(settings, earlier.conditions)
    return started, fix_conditions(started, conditions, code, earlier, task_files={})


def _inherited_conditions(setup: Setup, settings: Settings) -> ConditionsSet:
    """A price goes with its model. A run that must fork to go on keeps what its caps had left."""
    latest = setup.latest
    changed = [r for r in _PRICES if settings.model_for(r).name != setup.settings.model_for(r).name]
    update: dict[str, float | None] = {_PRICES[role]: None for role in changed}
    if setup.needs_fork:
        spend = Spend.of(setup.log)
        for name, used in (("max_calls", spend.requests), ("budget_usd", spend.charged_usd)):
            if (cap := getattr(latest.conditions, name)) is not None:
                update[name] = round(max(cap - used, 0), 6)
    prices = {role: price for role, price in latest.prices.items() if role not in changed}
    conditions = latest.conditions.model_copy(update=update)
    return latest.model_copy(update={"conditions": conditions, "prices": prices})


def _switched_defaults(old: Settings, method: type[Method]) -> dict[str, int]:
    """No less room than the other method usually has."""
    usual = {name: field.default for name, field in Settings.model_fields.items()}
    was, now = usual | dict(find_method(old.method).defaults), usual | dict(method.defaults)
    unchosen = [name for name in ("repeats", "task_calls") if getattr(old, name) == was[name]]
    return {name: max(was[name], now[name]) for name in unchosen}


def _outdated(setup: Setup, new: RunStarted, *, remeasure: bool) -> Callable[[Event], bool]:
    """Which events no longer hold in the fork. Replies always do."""
    old, before, after = setup.started, setup.settings, new.settings
    if (
        remeasure
        or old.rules != new.rules
        or before.model_for("solver") != after.model_for("solver")
        or any(getattr(before, name) != getattr(after, name) for name in _EPISODE_SETTINGS)
    ):
        return lambda event: isinstance(event, (EpisodeFinished, EffectRecorded, *_RANKINGS))
    if setup.needs_fork and _reads_answers(old.suite):
        return lambda event: isinstance(event, (EpisodeFinished, *_RANKINGS)) or is_grade(event)
    return lambda event: after.repeats < before.repeats and isinstance(event, _RANKINGS)


def _reads_answers(suite: Suite) -> bool:
    """Whether it is evolog that reads the answers, which another release may do another way."""
    return not (suite.grader.is_users or suite.problems or make_grader(suite.grader).tools)
