"""Fixing a run's endpoints and prices, and opening everything that its episodes need."""

import logging
import resource
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from evolog.api.host_code import HostCode
from evolog.engine.effects import RecordedEffects
from evolog.engine.recorder import Recorder
from evolog.engine.reply_cache import ReplyCache
from evolog.engine.sender import Line, Sender
from evolog.errors import BadInput
from evolog.events.lifecycle import ConditionsSet, RunStarted
from evolog.events.settings import Conditions, Price, Role, Settings
from evolog.methods import EVALUATE
from evolog.models.access import OPENAI_URL, Access, checked_url, find_access, setting
from evolog.models.throttle import Throttle
from evolog.runtime.examples import Examples
from evolog.runtime.runtime import Runtime
from evolog.sandbox.backends import open_confinement, require_backend
from evolog.sandbox.monty import Interpreter
from evolog.tasks.graders import make_grader
from evolog.trust import is_trusted

_SPARE_DESCRIPTORS = 512

_log = logging.getLogger("evolog")


def roles_in_use(started: RunStarted) -> list[Role]:
    roles: list[Role] = (
        ["solver"] if started.settings.method == EVALUATE else ["solver", "proposer"]
    )
    return [*roles, "judge"] if started.suite.grader.name == "judge" else roles


def fix_conditions(
    started: RunStarted,
    conditions: Conditions,
    code: HostCode,
    earlier: ConditionsSet | None = None,
    **paths: Any,
) -> ConditionsSet:
    """What a run goes on under, given what it last ran under."""
    if conditions.scheduler and not is_trusted(conditions.scheduler):
        _log.warning(
            f"The log names the cluster {conditions.scheduler}, which you have not given on this "
            "machine, so code is confined here. If you trust it, give it with --scheduler."
        )
        conditions = conditions.model_copy(update={"scheduler": None})
    url = setting("OPENAI_BASE_URL") or (earlier and earlier.fallback_url)
    fallback_url = checked_url(url) if url and not conditions.base_url else None
    prices = _prices(_accesses(started, conditions, fallback_url), started, conditions, earlier)
    _require_room(started.settings, prices.get("solver"))
    fixed = {"conditions": conditions, "prices": prices, "fallback_url": fallback_url}
    found = {"grader_path": code.grader_path, "tool_paths": code.tool_paths, **paths}
    if code.agent:
        found["agent"] = code.agent.source
    return ConditionsSet.model_validate({**dict(earlier or ()), **fixed, **found})


def _prices(
    accesses: Mapping[Role, Access],
    started: RunStarted,
    conditions: Conditions,
    earlier: ConditionsSet | None,
) -> dict[Role, Price]:
    """A price once recorded stays, unless the user gives another."""
    settings, prices = started.settings, dict[Role, Price]()
    own = {"proposer": conditions.proposer_price, "judge": conditions.judge_price}
    caps = (conditions.budget_usd, conditions.daily_budget_usd, settings.episode_budget_usd)
    for role, access in accesses.items():
        price = own.get(role) or (conditions.price if access.model.name == settings.model else None)
        if earlier and not (price or conditions.price):
            price = earlier.prices.get(role)
        if price := price or access.listed_price() or conditions.price:
            prices[role] = price
        elif any(cap is not None for cap in caps):
            raise BadInput(
                f"A dollar cap cannot hold, because the price of {access.model.name} is unknown. "
                "Give it with --price IN,OUT (dollars per million tokens), or use --max-calls."
            )
    return prices


def _require_room(settings: Settings, price: Price | None) -> None:
    budget = settings.episode_budget_usd
    if budget and price and settings.max_tokens * price.output / 1e6 >= budget:
        raise BadInput(
            f"No call fits in --episode-budget-usd {budget:g}, since each reserves the price of "
            f"{settings.max_tokens:,} tokens of reply. Raise it, or lower --max-tokens to "
            f"{int(budget / 2 / price.output * 1e6):,}."
        )


def check_ready(started: RunStarted, fixed: ConditionsSet, *, grading: bool = True) -> None:
    """Refuse a run that is sure to fail for want of a key, an extra or a sandbox."""
    for access in _accesses(started, fixed.conditions, fixed.fallback_url).values():
        access.check()
    if not grading:  # A bundle may never run code, and is told if it tries without a sandbox.
        return
    if (grader := make_grader(started.suite.grader)).language or grader.tools:
        require_backend(fixed.conditions)
    elif started.settings.run_code:
        try:
            require_backend(fixed.conditions)
        except BadInput as error:
            raise BadInput(f"{error} Or do without it: --no-run-code.") from None


@asynccontextmanager
async def open_runtime(
    started: RunStarted,
    recorder: Recorder,
    code: HostCode,
    fixed: ConditionsSet | None,
    quirks: dict[str, set[str]],
) -> AsyncIterator[tuple[Runtime, RecordedEffects]]:
    """Without conditions no model is connected, so only what is recorded can be had."""
    settings = started.settings
    async with AsyncExitStack() as stack:
        sender = cache = agent = None
        if fixed:
            sender = Sender(recorder, _lines(started, fixed, quirks, stack), fixed.conditions)
            stack.callback(sender.budget.close)
            _allow_descriptors(fixed.conditions.concurrency * len(sender.lines))
            if settings.hard and fixed.conditions.hard_cache:
                cache = ReplyCache()
                stack.callback(cache.close)
            if started.agent and code.agent:
                width, log = fixed.conditions.concurrency, recorder.log
                agent = await code.agent.open(started.agent, settings.model, width, stack, log)
        grader = make_grader(started.suite.grader, code.grader)
        stack.callback(grader.close)
        effects = RecordedEffects(recorder, settings, sender, cache)
        runtime = Runtime(
            effects=effects,
            interpreter=await stack.enter_async_context(Interpreter()),
            confinement=await stack.enter_async_context(
                open_confinement(fixed.conditions if fixed else Conditions())
            ),
            suite=started.suite,
            grader=grader,
            rules=started.rules,
            examples=Examples(started.examples),
            tools=code.tools,
            agent=agent,
            exhaustive=settings.exhaustive,
            seed=settings.seed,
        )
        yield runtime, effects


def _accesses(
    started: RunStarted, conditions: Conditions, fallback_url: str | None
) -> dict[Role, Access]:
    return {
        role: find_access(role, started.settings.model_for(role), conditions, fallback_url)
        for role in roles_in_use(started)
    }


def _lines(
    started: RunStarted, fixed: ConditionsSet, quirks: dict[str, set[str]], stack: AsyncExitStack
) -> dict[Role, Line]:
    """Roles that reach one model in one way share a connection."""
    conditions, lines = fixed.conditions, dict[Role, Line]()
    accesses = _accesses(started, conditions, fixed.fallback_url)
    for role, access in accesses.items():
        if twin := next((lines[other] for other in lines if accesses[other] == access), None):
            model, throttle = twin.model, twin.throttle
        else:
            model = _vetted(access).connect(conditions.timeout)
            stack.push_async_callback(model.close)
            throttle, name = Throttle(conditions.concurrency), access.model.name
            # The log holds quirks by the model's name, which two endpoints may share.
            if all(a.url == access.url for a in accesses.values() if a.model.name == name):
                model.quirks = quirks.setdefault(name, set())
        lines[role] = Line(access.model, model, throttle, fixed.prices.get(role))
    return lines


def _vetted(access: Access) -> Access:
    """No key goes to an address that only a log names."""
    if access.url in (None, OPENAI_URL) or is_trusted(access.url):
        return access
    if access.key:
        _log.warning(
            f"The log names {access.url}, which you have not given on this machine, so it gets no "
            "key. If you trust it, give it again with its flag or in OPENAI_BASE_URL."
        )
    return Access(access.model, access.url)


def _allow_descriptors(connections: int) -> None:
    """The usual soft limit of 1,024 open files is less than a busy run needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + _SPARE_DESCRIPTORS
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
            )
