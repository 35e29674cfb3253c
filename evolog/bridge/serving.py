"""A bundle as an OpenAI-compatible endpoint. Nothing of a request outlasts its answer."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, Protocol

from aiohttp import web

from evolog.bridge import wire
from evolog.errors import BadInput, EvologError, Paused
from evolog.events.effects import Usage
from evolog.keys import SHORTEST_REAL_KEY, setting
from evolog.models.chat import Reply, Request
from evolog.runtime.calls import Caller, Effects
from evolog.runtime.deployed import Connection, Question

TOKEN_NAME = "EVOLOG_SERVE_TOKEN"
MOST_AT_ONCE = 256


class Agent(Protocol):
    def connected(self) -> AbstractAsyncContextManager[Connection]: ...


@asynccontextmanager
async def serving(agent: Agent, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve until the block ends, and give the base URL."""
    token = setting(TOKEN_NAME)
    if not wire.is_loopback(host) and len(token or "") < SHORTEST_REAL_KEY:
        raise BadInput(
            f"Whoever can reach {host} could spend your money. Set {TOKEN_NAME} to a secret of "
            f"{SHORTEST_REAL_KEY} or more characters, which clients give as their API key."
        )
    async with (
        agent.connected() as connection,
        wire.listen(_Server(connection, token).handle, host, port) as url,
    ):
        yield url


async def serve_forever(agent: Agent, host: str, port: int, ready: Callable[[str], object]) -> None:
    async with serving(agent, host, port) as url:
        ready(url)
        await asyncio.Future[None]()


class _Server:
    def __init__(self, connection: Connection, token: str | None) -> None:
        self._connection = connection
        self._token = token
        self._room = asyncio.Semaphore(MOST_AT_ONCE)

    async def handle(self, request: web.Request) -> web.Response:
        if self._token:
            wire.authorised(request, [self._token])
        route = f"{request.method} {request.path}"
        if route == "GET /v1/models":
            return wire.models(self._connection.bundle.id)
        if route != "POST /v1/chat/completions":
            routes = "POST /v1/chat/completions and GET /v1/models"
            raise wire.Refusal(404, "unknown_url", f"There are only {routes}.")
        if self._room.locked():
            raise wire.Refusal(429, "rate_limit_exceeded", "Too many requests are under way.")
        async with self._room:
            chat = await wire.read(request, wire.Chat)
            return wire.respond(chat, await self._complete(_question(chat)))

    async def _complete(self, question: Question) -> wire.Json:
        bundle, runtime = self._connection.bundle, self._connection.runtime
        meter = _Meter(runtime.effects)
        try:
            answer = await Connection(bundle, replace(runtime, effects=meter)).infer(question)
        except BadInput as error:
            raise wire.Refusal(400, "invalid_request", str(error)) from None
        except Paused as pause:
            raise wire.Refusal(503, pause.reason, str(pause)) from None
        except EvologError as error:
            raise wire.Refusal(500, "no_answer", str(error)) from None
        choice, usage = ({"content": answer.answer}, "stop"), wire.total_usage(meter.usages)
        return wire.completion(secrets.token_hex(12), bundle.id, [choice], usage, int(time.time()))


class _Meter:
    """Effects that note the usage of one question's calls."""

    def __init__(self, effects: Effects) -> None:
        self.usages: list[Usage | None] = []
        self._effects = effects

    def __getattr__(self, name: str) -> Any:
        return getattr(self._effects, name)

    async def call(self, key: str, request: Request, caller: Caller) -> Reply:
        reply = await self._effects.call(key, request, caller)
        self.usages.append(reply.usage)
        return reply


def _question(chat: wire.Chat) -> Question:
    if (chat.n or 1) > 1 or (chat.model_extra or {}).get("tools"):
        message = "A bundle gives one answer and calls no tools of yours. Leave out n and tools."
        raise wire.Refusal(400, "unsupported_parameter", message)
    return [message.model_dump(exclude_unset=True) for message in chat.messages]
