"""Everything that can be checked and worked out before a search spends anything."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from evolog.api import sources
from evolog.api.connections import fix_conditions, roles_in_use
from evolog.api.estimate import Estimate, estimate
from evolog.api.host_code import HostCode, Reference
from evolog.api.options import Options, resolve
from evolog.api.starts import Start, as_design, read_start
from evolog.bridge.user_agent import agent_spec, agent_starts, take_agent
from evolog.engine.method import RunInfo
from evolog.errors import BadInput
from evolog.events.candidates import Bundle
from evolog.events.lifecycle import LOGIC_VERSION, ConditionsSet, RunStarted
from evolog.events.settings import Settings
from evolog.events.tasks import Split, Task
from evolog.methods import EVALUATE, find_method
from evolog.tasks.files import Source
from evolog.tasks.graders import Grader, make_grader
from evolog.tasks.graders.choosing import GraderOptions, check_references, with_grader
from evolog.tasks.graders.text import labels_of
from evolog.tasks.loaded import Loaded, seen_among, with_limit, with_test
from evolog.tasks.splits import related_groups, split_tasks
from evolog.tasks.suites import require_judge_model
from evolog.text import normalise

_log = logging.getLogger("evolog")
_FEWEST_TO_SHOW_A_GAIN = 20


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    started: RunStarted = field(repr=False)
    tasks: list[Task] = field(repr=False)
    conditions: ConditionsSet = field(repr=False)
    code: HostCode = field(repr=False)
    sizes: dict[str, int]
    estimate: Estimate | None = None


def plan_search(
    tasks: Source,
    *,
    test: Source | None = None,
    start: Start | Sequence[Start] = (),
    tools: Sequence[Reference] = (),
    prompts: Mapping[str, str] | None = None,
    config: str | Path | None = None,
    profile: bool = True,
    offline: bool = False,
    **given: Any,
) -> Plan:
    """Check a search and estimate its cost. With `offline`, nothing is downloaded."""
    agent = take_agent(given)
    usual = agent.usual_method if agent else "adas"
    options = resolve(given, config, sources.suite_named(tasks), profile=profile, method=usual)
    options.values.setdefault("method", usual)
    if options.get("method") == EVALUATE:
        raise BadInput("To evaluate one candidate, use `evolog evaluate`.")
    code = HostCode.load(options.get("grader"), tools, agent)
    settings = options.settings()
    loaded = load_tasks(tasks, options, settings, code, offline)
    if test is not None:
        if options.get("test_frac"):
            raise BadInput("Give either --test or --test-frac.")
        loaded = with_test(loaded, load_tasks(test, options, settings, code, offline))
    loaded, grader = graded(with_limit(loaded, settings.limit, settings.seed), options, code)

    listed_starts = [start] if isinstance(start, str) or not isinstance(start, Sequence) else start
    starts = [read_start(one, bare_answers=grader.bare_answers) for one in listed_starts]
    bundles = [one for one in starts if isinstance(one, Bundle)]
    spec = agent_spec(agent, prompts, [bundle.agent for bundle in bundles if bundle.agent])
    calls = max(settings.task_calls, agent.usual_task_calls if agent else 1)
    fallbacks = {"task_calls": max([calls, *(b.rules.task_calls for b in bundles)])}
    settings = options.settings(**fallbacks, **({} if test is None else {"test_frac": 0}))
    seen = sorted({mark for bundle in bundles for mark in bundle.selection})
    loaded = _without_seen_tests(loaded, seen)
    parts = _split(loaded, settings, seen)
    if loaded.suite.grader.labels and not loaded.published:
        # The labels are shown to every model, so they cannot come from the test.
        labels = labels_of([*parts["train"], *parts["validation"]])
        grader = make_grader(loaded.suite.grader.model_copy(update={"labels": labels}), code.grader)
        loaded = replace(loaded, suite=loaded.suite.model_copy(update={"grader": grader.spec}))
    own_prompts = {normalise(task.prompt) for task in loaded.tasks} if bundles else set()
    started = RunStarted(
        release=version("evolog"),
        logic_version=LOGIC_VERSION,
        settings=settings,
        suite=loaded.suite,
        starts=agent_starts(spec, [as_design(one) for one in starts]),
        seen=tuple(seen),
        examples=tuple(
            e for b in bundles for e in b.examples if normalise(e.prompt) not in own_prompts
        ),
        tools=code.tool_descriptions(),
        agent=spec,
    )
    info = RunInfo(settings, loaded.suite, grader, started.tools, spec)
    method = find_method(settings.method)(info)
    sizes = _sizes(parts, settings)
    conditions = fix_conditions(
        started, options.conditions(settings), code, task_files=loaded.files
    )
    expected = estimate(
        settings,
        started.starts or method.seeds(),
        method.proposer_calls,
        sizes,
        fmean(len(task.prompt) or 400 for task in loaded.tasks),
        conditions.prices,
        roles_in_use(started),
    )
    return Plan(started, loaded.tasks, conditions, code, sizes, expected)


def load_tasks(
    source: Source, options: Options, settings: Settings, code: HostCode, offline: bool
) -> Loaded:
    spec = code.grader_spec
    answers = not (spec and (spec.is_users or spec.name == "judge"))
    return sources.load(source, options, settings.seed, offline=offline, answers=answers)


def graded(loaded: Loaded, options: Options, code: HostCode) -> tuple[Loaded, Grader]:
    loaded = with_grader(loaded, code.grader_spec, options.pick(GraderOptions))
    if description := options.get("description"):
        loaded = replace(loaded, suite=loaded.suite.model_copy(update={"description": description}))
    require_judge_model(loaded.suite, options.get("judge_model"))
    grader = make_grader(loaded.suite.grader, code.grader)
    try:
        if code.agent:
            code.agent.require_suitable(grader)
        check_references(loaded, grader)
    finally:
        grader.close()
    return loaded, grader


def _without_seen_tests(loaded: Loaded, seen: Sequence[str]) -> Loaded:
    fixed = [task for task in loaded.tasks if task.split == "test" and not task.twin]
    if used := {task.id for task in seen_among(fixed, seen)}:
        _log.warning(
            f"{len(used)} test tasks are left out, as a starting bundle was chosen on them."
        )
    return replace(loaded, tasks=[task for task in loaded.tasks if task.id not in used])


def _split(loaded: Loaded, settings: Settings, seen: Sequence[str]) -> dict[Split, list[Task]]:
    if settings.train_frac + settings.test_frac >= 1:
        raise BadInput("--train-frac and --test-frac leave nothing for validation. Lower one.")
    if settings.hard and loaded.suite.problems:
        raise BadInput(f"--hard is for questions, and {loaded.suite.name} holds problems.")
    fractions = (settings.train_frac, settings.test_frac)
    parts = split_tasks(loaded.tasks, *fractions, settings.seed, seen)
    if not parts["validation"]:
        name = loaded.suite.name
        raise BadInput(
            f"Those tasks are held out for testing. Search on {name} or its validation split."
        )
    groups = {name: len(related_groups(parts[name])) for name in ("validation", "test")}
    if not groups["test"]:
        _log.warning("No task is held out, so this run cannot tell whether the search helped.")
    elif min(groups.values()) < _FEWEST_TO_SHOW_A_GAIN and not loaded.suite.problems:
        _log.warning(
            f"With {groups['validation']} independent validation tasks and {groups['test']} for "
            "the test, the set is too small to show any but a very large gain. Give more tasks."
        )
    return parts


def _sizes(parts: dict[Split, list[Task]], settings: Settings) -> dict[str, int]:
    pool = sum(map(len, parts.values()))
    share = min((settings.hard_keep or pool) / pool, 1)
    sizes: dict[str, int] = {
        name: round(len(part) * share) or min(len(part), 1) for name, part in parts.items()
    }
    return sizes | {"pool": pool}
