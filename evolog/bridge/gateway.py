"""A loopback endpoint through which an outside agent's own client reaches the run's model.

The gateway holds no key and sends nothing itself. Each lane has a random token, which is the
agent's API key, and hands its requests to whichever episode is using the lane.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from aiohttp import web

from evolog.bridge import responses_api, wire
from evolog.canonical import digest
from evolog.models.chat import Reply, Request

# Each would let one call cost more than was reserved for it.
_UNRESERVED = ("best_of", "n_predict", "max_new_tokens", "models", "service_tier", "prediction")


class Answerer(Protocol):
    async def answer(self, request: Request) -> Reply:
        """Raises `wire.Refusal`. It is cancelled if the agent hangs up."""

    def lacks(self, feature: str) -> None:
        """The agent asked for something that the gateway does not offer."""


@dataclass
class Lane:
    """The address of one agent, or of one process that runs one episode at a time."""

    url: str
    token: str = field(repr=False)
    answerer: Answerer | None


class Gateway:
    def __init__(self, model: str) -> None:
        self._model = model
        self._url = ""
        self._lanes: dict[str, Lane] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator["Gateway"]:
        async with wire.listen(self._handle) as self._url:
            yield self

    def open_lane(self, answerer: Answerer | None) -> Lane:
        lane = Lane(self._url, f"sk-evolog-{secrets.token_hex(24)}", answerer)
        self._lanes[lane.token] = lane
        return lane

    def close_lane(self, lane: Lane) -> None:
        self._lanes.pop(lane.token, None)

    async def _handle(self, request: web.Request) -> web.Response:
        answerer = self._lanes[wire.authorised(request, self._lanes)].answerer
        route = f"{request.method} {request.path}"
        if route == "GET /v1/models":
            return wire.models(self._model)
        if answerer is None:
            raise wire.Refusal(409, "no_episode", "The model can be called only during a task.")
        try:
            if route == "POST /v1/chat/completions":
                chat = await wire.read(request, wire.Chat)
                return wire.respond(chat, await self._complete(chat, answerer))
            if route == "POST /v1/responses":
                asked = await wire.read(request, responses_api.Asked)
                whole = await self._complete(responses_api.as_chat(asked), answerer)
                return responses_api.respond(asked, whole)
            raise responses_api.NotOffered(route)
        except responses_api.NotOffered as feature:
            answerer.lacks(str(feature))
            raise wire.Refusal(404, "not_offered", f"The gateway has no {feature}.") from None

    async def _complete(self, chat: wire.Chat, answerer: Answerer) -> wire.Json:
        """Each of `n` choices is a call of its own, with its own reservation."""
        request = _request(chat)
        replies = await asyncio.gather(*(answerer.answer(request) for _ in range(chat.n or 1)))
        # An agent may quote the id in a later request, so it is the same on a resume.
        name = digest([request.messages, [(reply.text, reply.tool_calls) for reply in replies]])
        choices = [_choice(request, reply) for reply in replies]
        usage = wire.total_usage(reply.usage for reply in replies)
        return wire.completion(name, self._model, choices, usage)


def _request(chat: wire.Chat) -> Request:
    extra = {
        name: value
        for name, value in (chat.model_extra or {}).items()
        if value is not None and name not in _UNRESERVED
    }
    cap = chat.max_completion_tokens or chat.max_tokens
    return Request(
        [message.model_dump(exclude_unset=True) for message in chat.messages],
        chat.temperature,
        cap,
        extra={**extra, "stream": False},
    )


def _choice(request: Request, reply: Reply) -> tuple[wire.Json, str]:
    if reply.tool_calls:
        return {"content": reply.text or None, **json.loads(reply.tool_calls)}, "tool_calls"
    capped = request.max_tokens and reply.usage and reply.usage.output_tokens >= request.max_tokens
    return {"content": reply.text}, "length" if capped else "stop"
