"""Getting one paid reply: the only retry layer.

An attempt's intent is on disk before it is sent, and it holds its slot until its reply is too.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from evolog.canonical import canonical_json
from evolog.engine.budget import Budget
from evolog.engine.recorder import Recorder
from evolog.errors import Paused
from evolog.events.effects import CallAnswered, CallFailed, CallStarted, Problem
from evolog.events.lifecycle import DialectLearned
from evolog.events.settings import Conditions, ModelSettings, Price, Role
from evolog.models.chat import Fault, FaultKind, Message, Model, Reply, Request, conversation
from evolog.models.dialect import token_cap
from evolog.models.prices import cost_usd, worst_case_usd
from evolog.models.replies import refusal
from evolog.models.throttle import Throttle, backoff_s
from evolog.runtime.calls import Caller
from evolog.text import well_formed

_LONGEST_RETRY_AFTER_S = 900
_FIRST_CONTACT_S = 5
_REFUSED_ATTEMPTS = 2
_CROWDED_ATTEMPTS = 5
"""Each halves the concurrency, so by the last the request has the server nearly to itself."""
_HARMLESS = Request(conversation("Say hello."), max_tokens=16)


@dataclass
class Line:
    """One role's model, with the state of the connection to it."""

    settings: ModelSettings
    model: Model
    throttle: Throttle
    price: Price | None
    last_accepted: float = 0.0
    """When the latest request that got a reply was sent."""

    def worst_case_usd(self, request: Request) -> float | None:
        cap = token_cap(request, self.settings)
        return worst_case_usd(request, cap, self.price) if self.price else None


class Sender:
    def __init__(
        self, recorder: Recorder, lines: Mapping[Role, Line], conditions: Conditions
    ) -> None:
        self.lines = lines
        prices = {role: line.price for role, line in lines.items() if line.price}
        self.budget = Budget(conditions, recorder.spend, prices)
        self.pause: Paused | None = None
        """Once set, no further attempt is sent."""
        self._recorder = recorder
        self._slots = asyncio.Semaphore(conditions.concurrency)
        self._outage_s = conditions.outage_timeout
        self._sending: set[asyncio.Task[object] | None] = set()

    def is_sending(self, task: asyncio.Task[object]) -> bool:
        return task in self._sending

    async def obtain(self, key: str, request: Request, caller: Caller) -> Reply:
        line = self.lines[caller.role]
        faults: Counter[FaultKind] = Counter()
        first_failure = 0.0
        while True:
            blamed = await self._blamed(faults, request, caller, first_failure)
            await line.throttle.enter(first_in_line=bool(faults))
            sent_at = time.monotonic()
            try:
                async with self._slots:
                    return await self._attempt(key, request, caller, blamed)
            except Fault as error:
                fault = error
                if fault.kind not in ("dialect", "bad_request"):
                    line.throttle.failed(fault, sent_at)
            finally:
                line.throttle.leave()
            faults[fault.kind] += 1
            first_failure = first_failure or time.monotonic()
            # Other calls may be getting through while this one never does.
            own_s = time.monotonic() - first_failure if faults.total() >= 5 else 0
            if pause := self.pause or self._reason_to_pause(fault, line, caller, own_s):
                raise pause
            told_when = fault.kind == "dialect" or fault.retry_after_s is not None
            await asyncio.sleep(0.01 * faults.total() if told_when else backoff_s(faults.total()))

    async def _blamed(
        self, faults: Counter[FaultKind], request: Request, caller: Caller, first_failure: float
    ) -> dict[FaultKind, Problem]:
        """The faults that are the request's own if they happen once more, and so are its reply."""
        if caller.phase == "preflight":
            return {"bad_request": "rejected"} if request.schema else {}
        if faults["crowded"] >= _CROWDED_ATTEMPTS:
            return {"crowded": "too_long"}
        if faults["bad_request"] < _REFUSED_ATTEMPTS:
            return {}
        if self.lines[caller.role].last_accepted < first_failure:
            # This pauses the run if the endpoint refuses whatever it is sent.
            await self.obtain(
                f"c:check:{secrets.token_hex(8)}", _HARMLESS, Caller(caller.role, "preflight")
            )
        return {"bad_request": "rejected"}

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
            reused=reused,
        )
        self._recorder.record(answered)

    async def _attempt(
        self, key: str, request: Request, caller: Caller, blamed: Mapping[FaultKind, Problem]
    ) -> Reply:
        line, recorder = self.lines[caller.role], self._recorder
        reserved_usd = line.worst_case_usd(request)
        await self.budget.admit(reserved_usd or 0, caller.phase)
        if self.pause:
            raise self.pause
        self._record_intent(key, request, caller, reserved_usd)
        self._sending.add(asyncio.current_task())
        try:
            await recorder.commit()
            try:
                reply = await self._send(line, request, blamed)
            except Fault as fault:
                error = well_formed(str(fault))
                recorder.record(CallFailed(key=key, error=error, maybe_billed=fault.maybe_billed))
                raise
            self.record_reply(key, reply)
            await recorder.commit()
            return reply
        finally:
            self._sending.discard(asyncio.current_task())
            self.budget.settled()

    async def _send(
        self, line: Line, request: Request, blamed: Mapping[FaultKind, Problem]
    ) -> Reply:
        sent_at = time.monotonic()
        try:
            reply = await line.model.send(request)
            line.last_accepted = max(line.last_accepted, sent_at)
        except Fault as fault:
            if fault.quirk and fault.quirk not in line.model.quirks:
                line.model.quirks.add(fault.quirk)
                self._recorder.record(DialectLearned(model=line.settings.name, quirk=fault.quirk))
            if fault.kind not in blamed:
                raise
            reply = refusal(blamed[fault.kind], str(fault))
        line.throttle.succeeded()
        if reply.cost_usd is None and reply.usage and line.price:
            return replace(reply, cost_usd=cost_usd(reply.usage, line.price))
        return reply

    def _record_intent(
        self, key: str, request: Request, caller: Caller, reserved_usd: float | None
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
            model=self.lines[caller.role].settings.name,
            messages=tuple(map(stored, request.messages)),
            options=store(canonical_json(options).decode()) if options else None,
            reserved_usd=reserved_usd,
        )
        self._recorder.record(started)

    def _reason_to_pause(
        self, fault: Fault, line: Line, caller: Caller, own_s: float
    ) -> Paused | None:
        where, failing_s = line.model.address, line.throttle.failing_for_s
        if fault.kind == "account":
            return Paused("account", f"The account at {where} is out of credit: {fault} Top it up.")
        if fault.kind == "refused" or (fault.kind == "bad_request" and caller.phase == "preflight"):
            advice = "Check the key, the model's name and the address."
            return Paused("refused", f"{where} refuses {line.settings.name}: {fault} {advice}")
        if fault.kind in ("bad_request", "crowded") and caller.phase != "preflight":
            return None
        if fault.kind == "rate_limit":
            # Limits are mostly counted by the minute, so they are given longer than an outage.
            over = failing_s > 3 * self._outage_s
        elif fault.kind == "unreachable" and caller.phase == "preflight":
            over = failing_s > min(_FIRST_CONTACT_S, self._outage_s)
        else:
            over = max(failing_s, own_s) > self._outage_s
        if over or (fault.retry_after_s or 0) > _LONGEST_RETRY_AFTER_S:
            advice = "Check that it is up, or give another --base-url."
            return Paused("endpoint", f"{where} keeps failing: {str(fault).rstrip('.')}. {advice}")
        return None
