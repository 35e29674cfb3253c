"""Getting one paid reply: the only retry layer.

An attempt's intent is on disk before it is sent, and it holds its slot until its reply is too.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from evolog.canonical import canonical_json
from evolog.engine import incidents
from evolog.engine.budget import Budget
from evolog.engine.incidents import FEWEST_FAILURES, OWN_PROBLEMS, REFUSALS, Health, Setbacks
from evolog.errors import Paused
from evolog.events import Event
from evolog.events.effects import CallAnswered, CallFailed, CallStarted
from evolog.events.lifecycle import DialectLearned, ModelServed
from evolog.events.models import ModelSettings, Price, Role
from evolog.models.chat import Fault, Message, Model, Reply, Request, conversation
from evolog.models.dialect import token_cap
from evolog.models.prices import cost_usd, worst_case_usd
from evolog.models.replies import refusal
from evolog.models.throttle import Throttle, backoff_s
from evolog.options import Conditions
from evolog.projections.spend import Spend
from evolog.runtime.calls import Caller
from evolog.text import clip, well_formed

# A prompt with nothing to work out would pass under any token cap.
SAMPLE_QUESTION = (
    "A shelf holds 7 boxes of 12 pens, and 19 pens are sold. How many remain? Think step by step."
)
SAMPLE_REQUEST = Request(conversation(SAMPLE_QUESTION))
_LONGEST_RETRY_AFTER_S = 900
_FIRST_CONTACT_S = 5
_MOST_REFUSED_CHECKS = 8
_FEWEST_FOR_AN_INCIDENT = 4


class Recorder(Protocol):
    """What the sender needs of a log."""

    spend: Spend

    def store(self, text: str) -> str: ...

    def record(self, event: Event) -> None: ...

    async def commit(self) -> None: ...

    def working_request(self, role: Role, model: str) -> Request | None:
        """A real request that got a usable reply, if one is kept."""


@dataclass
class ModelConnection:
    """One role's way to one model. Roles that share an endpoint share its client and throttle."""

    settings: ModelSettings
    client: Model
    throttle: Throttle
    price: Price | None
    health: Health = field(default_factory=Health)

    def worst_case_usd(self, request: Request) -> float | None:
        cap = token_cap(request, self.settings)
        return worst_case_usd(request, cap, self.price) if self.price else None


Connections = Mapping[tuple[Role, str | None], ModelConnection]
"""By role and model. Under None is the role's first."""


class Sender:
    def __init__(
        self,
        recorder: Recorder,
        connections: Connections,
        conditions: Conditions,
        served: dict[str, dict[str, bool]] | None = None,
    ) -> None:
        """`served` holds the names that replies have given so far. Only a scored run has it."""
        self.connections = connections
        prices = {(role, name): c.price for (role, name), c in connections.items() if c.price}
        self.budget = Budget(conditions, recorder.spend, prices)
        self.pause: Paused | None = None
        """Once set, no further attempt is sent."""
        self._recorder = recorder
        self._served = served
        self._slots = asyncio.Semaphore(conditions.concurrency)
        self._outage_s = conditions.outage_timeout
        # A run can wait for an endpoint. Whoever asks a bundle a question cannot.
        self._longest_wait_s = self._outage_s if served is None else _LONGEST_RETRY_AFTER_S
        self._sending: set[asyncio.Task[object] | None] = set()

    def is_sending(self, task: asyncio.Task[object]) -> bool:
        return task in self._sending

    async def obtain(self, key: str, request: Request, caller: Caller) -> Reply:
        connection, setbacks = self.connections[caller.role, request.model], Setbacks()
        health = connection.health

        def is_to_blame(fault: Fault) -> bool:
            if caller.phase == "preflight":  # Whoever makes that call looks at its problem.
                return fault.kind == "unusable" or (
                    fault.kind == "bad_request" and bool(request.schema)
                )
            return (
                setbacks.last is not None
                and fault.kind == setbacks.last.kind
                and health.worked_at > setbacks.last_at
                and health.is_persistent(setbacks, self._outage_s)
            )

        health.under_way += 1
        try:
            while not (reply := await self._try(key, request, caller, setbacks, is_to_blame)):
                if caller.phase == "preflight":
                    self._require_progress(connection, setbacks, _FIRST_CONTACT_S)
                elif self._needs_evidence(connection, setbacks):
                    await self._check(connection, caller.role, setbacks)
                await _wait(setbacks)
        finally:
            health.under_way -= 1
        if reply.problem and setbacks.others_work:
            connection.throttle.reset()  # It was slowed by nothing but this request.
        return reply

    def record_reply(self, key: str, reply: Reply, *, reused: bool | None = None) -> None:
        store = self._recorder.store
        answered = CallAnswered(
            key=key,
            text=store(reply.text),
            reasoning=store(reply.reasoning) if reply.reasoning else None,
            tool_calls=store(reply.tool_calls) if reply.tool_calls else None,
            problem=reply.problem,
            usage=reply.usage,
            cost_usd=reply.cost_usd,
            model=reply.model,
            confidence=reply.confidence,
            reused=reused,
        )
        self._recorder.record(answered)

    def _needs_evidence(self, connection: ModelConnection, setbacks: Setbacks) -> bool:
        """Once early, to spare the throttle, and then before any attempt that may be the last."""
        if connection.throttle.failing_for_s > self._outage_s:
            return True
        if not setbacks.others_work:
            return setbacks.count >= FEWEST_FAILURES
        return connection.health.is_persistent(setbacks, self._outage_s)

    async def _check(self, connection: ModelConnection, role: Role, troubled: Setbacks) -> None:
        """Return once a request has worked since this one last failed. Otherwise pause."""
        health = connection.health
        health.in_doubt += 1
        try:
            async with health.checking:
                if health.worked_at <= troubled.last_at:
                    request = await self._request_that_worked(connection, role, troubled)
                    key, caller = f"c:check:{secrets.token_hex(8)}", Caller(role, "preflight")
                    setbacks = Setbacks(first_at=troubled.first_at)
                    while health.worked_at <= troubled.last_at:
                        if await self._try(key, request, caller, setbacks, lambda _: False):
                            break
                        self._require_progress(connection, setbacks, self._outage_s)
                        await _wait(setbacks)
        finally:
            health.in_doubt -= 1
        troubled.others_work = True

    async def _request_that_worked(
        self, connection: ModelConnection, role: Role, troubled: Setbacks
    ) -> Request:
        health, name, fault = connection.health, connection.settings.name, troubled.last
        assert fault
        awaits_first_reply = (
            role == "solver" and self._served is not None and fault.kind in REFUSALS
        )
        while not (request := self._recorder.working_request(role, name)) and awaits_first_reply:
            waiting = health.in_doubt
            await asyncio.sleep(0.2)
            if self.pause:
                raise self.pause
            if waiting == health.in_doubt == health.under_way:
                if waiting >= _FEWEST_FOR_AN_INCIDENT and health.worked_at <= troubled.first_at:
                    problem = (fault.reply and fault.reply.problem) or OWN_PROBLEMS[fault.kind]
                    what = (
                        f"No task has had a usable reply from the solver: {clip(str(fault), 300)}"
                    )
                    self.pause = incidents.starved(role, problem, what)
                    raise self.pause
                awaits_first_reply = False
        return request or replace(SAMPLE_REQUEST, model=name)

    def _require_progress(
        self, connection: ModelConnection, setbacks: Setbacks, unreachable_s: float
    ) -> None:
        """Pause if a request that cannot be to blame goes on failing."""
        fault, where = setbacks.last, connection.client.address
        assert fault
        said = str(fault).rstrip(".")
        if fault.kind == "bad_request" and not connection.health.worked_at:
            advice = "Check the key, the model's name, its options and the address."
            pause = Paused(
                "refused", f"{where} refuses {connection.settings.name}: {said}. {advice}"
            )
        elif fault.kind in REFUSALS:
            if setbacks.count < _MOST_REFUSED_CHECKS:
                return
            advice = "Nothing was scored for it. Resume once the provider has put that right."
            pause = Paused(
                "endpoint", f"{where} no longer serves a request that worked: {said}. {advice}"
            )
        else:
            limit_s = incidents.patience_s(fault.kind, self._outage_s)
            if fault.kind == "unreachable":
                limit_s = min(limit_s, unreachable_s)
            if max(setbacks.seconds, connection.throttle.failing_for_s) <= limit_s:
                return
            pause = _keeps_failing(connection, fault)
        connection.throttle.reset(pause)
        raise pause

    async def _try(
        self,
        key: str,
        request: Request,
        caller: Caller,
        setbacks: Setbacks,
        is_to_blame: Callable[[Fault], bool],
    ) -> Reply | None:
        """One attempt, in its turn. A failure joins `setbacks`, unless it calls for a pause."""
        connection = self.connections[caller.role, request.model]
        throttle = connection.throttle
        while True:
            await throttle.enter(first_in_line=bool(setbacks.count))
            sent_at = time.monotonic()
            try:
                async with self._slots:
                    sent_at = time.monotonic()
                    reply = await self._attempt(key, request, caller, is_to_blame)
                if reply.problem in (None, "cut_off"):
                    connection.health.worked(sent_at, setbacks)
                return reply
            except Fault as fault:
                if pause := self.pause or self._reason_to_pause(connection, fault):
                    raise pause from None
                if fault.kind != "dialect":
                    if fault.kind not in REFUSALS and not setbacks.others_work:
                        throttle.failed(fault, sent_at)
                    setbacks.add(fault)
                    return None
            finally:
                throttle.leave()

    def _reason_to_pause(self, connection: ModelConnection, fault: Fault) -> Paused | None:
        where, name = connection.client.address, connection.settings.name
        if fault.kind == "account":
            advice = "Top it up, or raise its spending limit."
            return Paused("account", f"The account at {where} is out of credit: {fault} {advice}")
        if fault.kind == "refused":
            advice = "Check the key, the model's name and the address."
            return Paused("refused", f"{where} refuses {name}: {fault} {advice}")
        if fault.kind not in REFUSALS and (fault.retry_after_s or 0) > self._longest_wait_s:
            return _keeps_failing(connection, fault)
        return None

    async def _attempt(
        self, key: str, request: Request, caller: Caller, is_to_blame: Callable[[Fault], bool]
    ) -> Reply:
        connection, recorder = self.connections[caller.role, request.model], self._recorder
        reserved_usd = connection.worst_case_usd(request)
        await self.budget.admit(reserved_usd or 0, caller.phase)
        if self.pause:
            raise self.pause
        self._record_intent(key, request, caller, connection.settings.name, reserved_usd)
        self._sending.add(asyncio.current_task())
        try:
            await recorder.commit()
            try:
                reply = await self._send(connection, request)
            except Fault as fault:
                if not (is_to_blame(fault) and (fault.reply or fault.kind in OWN_PROBLEMS)):
                    recorder.record(_failure(key, fault))
                    raise
                reply = fault.reply or _given_up(fault)
            except asyncio.CancelledError:
                if self._served is None:  # In a run it stays in flight, as after a kill.
                    recorder.record(CallFailed(key=key, error="abandoned", maybe_billed=True))
                raise
            if caller.role != "proposer" and reply.model:
                self._notice_served(connection.settings.name, reply.model)
            self.record_reply(key, reply)
            await recorder.commit()
            return reply
        finally:
            self._sending.discard(asyncio.current_task())
            self.budget.settled()

    async def _send(self, connection: ModelConnection, request: Request) -> Reply:
        client, settings = connection.client, connection.settings
        try:
            reply = await client.send(request, settings)
        except Fault as fault:
            if fault.quirk and fault.quirk not in client.quirks:
                client.quirks.add(fault.quirk)
                self._recorder.record(DialectLearned(model=settings.name, quirk=fault.quirk))
            raise
        connection.throttle.succeeded()
        usage, cost = reply.usage, reply.cost_usd
        if cost is None and usage and connection.price:
            cost = cost_usd(usage, connection.price)
        reply = replace(
            reply, cost_usd=cost, model=None if reply.model == settings.name else reply.model
        )
        reached_cap = usage and usage.output_tokens >= token_cap(request, settings)
        if reply.problem in (None, "cut_off") or reached_cap:
            return reply
        said = reply.text if usage and not usage.tokens else f"the reply was {reply.problem}"
        raise Fault("unusable", said, maybe_billed=True, reply=reply)

    def _notice_served(self, model: str, served: str) -> None:
        """Scores from two models do not belong in one race."""
        if self._served is None or served in (known := self._served.setdefault(model, {})):
            return
        known[served] = not known
        self._recorder.record(ModelServed(model=model, served=served, accepted=known[served]))
        if not known[served]:
            self.pause = self.pause or model_changed(model, known)

    def _record_intent(
        self, key: str, request: Request, caller: Caller, model: str, reserved_usd: float | None
    ) -> None:
        store, options = self._recorder.store, request.options()

        def stored(message: Message) -> tuple[str, str]:
            if len(message) == 2 and isinstance(message.get("content"), str):
                return message["role"], store(message["content"])
            return "json", store(canonical_json(message).decode())

        started = CallStarted(
            key=key,
            role=caller.role,
            phase=caller.phase,
            candidate_id=caller.candidate_id,
            model=model,
            messages=tuple(map(stored, request.messages)),
            options=store(canonical_json(options).decode()) if options else None,
            reserved_usd=reserved_usd,
        )
        self._recorder.record(started)


def model_changed(model: str, served: Mapping[str, bool]) -> Paused:
    was, now = (", ".join(n for n in served if served[n] is state) for state in (True, False))
    return Paused(
        "model_changed",
        f"{model} was answered by {was} and is now answered by {now}, so the scores so far may "
        "not hold. Resume with --accept-model to keep them, or fork with --remeasure.",
    )


async def _wait(setbacks: Setbacks) -> None:
    fault = setbacks.last
    assert fault
    if fault.kind in REFUSALS:
        await asyncio.sleep(min(0.02 * setbacks.count, 0.25))
    elif fault.retry_after_s is None:
        await asyncio.sleep(backoff_s(setbacks.count))
    else:  # The throttle holds everyone back for that long, unless only this request is limited.
        await asyncio.sleep(0.01 * setbacks.count + setbacks.others_work * fault.retry_after_s)


def _failure(key: str, fault: Fault) -> CallFailed:
    return CallFailed(
        key=key,
        error=well_formed(str(fault)),
        maybe_billed=fault.maybe_billed,
        ran_on=fault.ran_on or None,
        usage=fault.reply and fault.reply.usage,
        cost_usd=fault.reply and fault.reply.cost_usd,
    )


def _given_up(fault: Fault) -> Reply:
    reply = refusal(OWN_PROBLEMS[fault.kind], well_formed(str(fault)))
    return replace(reply, usage=None, cost_usd=None) if fault.ran_on else reply


def _keeps_failing(connection: ModelConnection, fault: Fault) -> Paused:
    advice = "Check that it is up, or give another --base-url."
    said = str(fault).rstrip(".")
    return Paused("endpoint", f"{connection.client.address} keeps failing: {said}. {advice}")
