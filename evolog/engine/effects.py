"""Recorded effects: each happens once for its key, and is answered from the log ever after."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from itertools import count
from typing import Any, TypeVar

import orjson
from pydantic import JsonValue

from evolog.canonical import canonical_json, digest
from evolog.engine.recorder import Recorder
from evolog.engine.reply_cache import ReplyCache
from evolog.engine.sender import Sender
from evolog.engine.starvation import ADVICE, Starvation
from evolog.errors import Paused
from evolog.events.effects import CallAnswered, EffectRecorded
from evolog.events.settings import Role, Settings
from evolog.models.chat import Reply, Request
from evolog.models.formats import read_reply
from evolog.runtime.calls import Caller, Unusable
from evolog.text import clip

T = TypeVar("T")
ROLES: tuple[Role, ...] = ("solver", "proposer", "judge")


class RecordedEffects:
    """Without a sender, only what is already recorded can be had."""

    def __init__(
        self,
        recorder: Recorder,
        settings: Settings,
        sender: Sender | None = None,
        cache: ReplyCache | None = None,
    ) -> None:
        self.sender = sender
        self.starvation: Starvation | None = None
        self._recorder = recorder
        self._cache = cache
        self._models = {role: digest(settings.model_for(role)) for role in ROLES}
        self._under_way: dict[str, asyncio.Task[Any]] = {}

    def fingerprint(self, role: Role, request: Request) -> str:
        return digest([self._models[role], request.messages, request.options()])

    def worst_case_usd(self, role: Role, request: Request) -> float | None:
        return self.sender.lines[role].worst_case_usd(request) if self.sender else None

    async def call(self, key: str, request: Request, caller: Caller) -> Reply:
        if key not in self._under_way and (answered := self._recorder.find(CallAnswered, key)):
            text = self._recorder.text
            return Reply(
                text=text(answered.text),
                tool_calls=text(answered.tool_calls),
                problem=answered.problem,
                usage=answered.usage,
                cost_usd=answered.cost_usd,
            )
        return await self._share(key, lambda: self._pay(key, request, caller))

    async def insist(
        self, place: str, request: Request, caller: Caller, usable: Callable[[Any], bool] = bool
    ) -> str:
        fingerprint = self.fingerprint(caller.role, request)
        keys = (f"c:{place}:{fingerprint}.{issue}" for issue in count())
        fresh = 0
        while fresh < 2:
            fresh += self._recorder.find(CallAnswered, key := next(keys)) is None
            reply = await self.call(key, request, caller)
            problem, value = reply.problem or "malformed", read_reply(request, reply.text)
            if not reply.problem and value and usable(value):
                return reply.text
            if caller.phase == "preflight":
                if reply.has_words:
                    return reply.text
            elif problem in ("too_long", "filtered"):
                raise Unusable(problem, reply.text)  # The answer under judgement caused it.
        said = f" ({clip(reply.text, 300)})" if reply.text.strip() else ""
        cause = f"The {caller.role}'s model gave no usable reply: {problem.replace('_', ' ')}"
        on = f" on an answer of {caller.candidate_id}" if caller.candidate_id else ""
        raise Paused("starved", f"{cause}{said}{on}. {ADVICE[problem]}")

    async def once(self, key: str, effect: Callable[[], Awaitable[JsonValue]]) -> JsonValue:
        async def happen() -> str:
            result = canonical_json(await effect()).decode()
            self._recorder.record(EffectRecorded(key=key, result=self._recorder.store(result)))
            await self._recorder.commit()
            return result

        if key not in self._under_way and (recorded := self._recorder.find(EffectRecorded, key)):
            result = self._recorder.text(recorded.result)
        else:
            result = await self._share(key, happen)
        # Read back even when fresh, so that a first run and a resumed one see the same value.
        value: JsonValue = orjson.loads(result)
        return value

    async def wind_down(self, pause: Paused, *, wait: bool = True) -> None:
        """Start nothing more. With `wait`, let the replies that are being paid for arrive."""
        if self.sender:
            self.sender.pause = self.sender.pause or pause
        tasks = list(self._under_way.values())
        for task in tasks:
            if not (wait and self.sender and self.sender.is_sending(task)):
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _share(self, key: str, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        def forget(task: asyncio.Task[Any]) -> None:
            del self._under_way[key]
            if not task.cancelled():
                task.exception()  # Whoever still waits for it is told; nobody else need be.

        if key not in self._under_way:
            self._recorder.require_live(key)
            self._under_way[key] = asyncio.create_task(start())
            self._under_way[key].add_done_callback(forget)
        # Shielded, because a paid reply is recorded even if its calls has been cancelled.
        result: T = await asyncio.shield(self._under_way[key])
        return result

    async def _pay(self, key: str, request: Request, caller: Caller) -> Reply:
        assert self.sender
        cache = self._cache if caller.phase == "filter" else None
        address = self.sender.lines[caller.role].model.address
        if cache and (reply := cache.get(address, key)):
            self.sender.record_reply(key, reply, reused=True)
            await self._recorder.commit()
            return reply
        reply = await self.sender.obtain(key, request, caller)
        if cache:
            cache.put(address, key, reply)
        if self.starvation and (pause := self.starvation.notice(caller, reply.problem)):
            self.sender.pause = self.sender.pause or pause
        return reply
