"""A loopback endpoint through which an outside agent's own client reaches its models.

The gateway holds no key and sends nothing itself. Each lane has a random token, which is the
agent's API key, and hands its requests to whichever episode is using the lane.
"""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import orjson
from aiohttp import web
from pydantic import Field

from evolog.bridge import messages_api, responses_api, wire
from evolog.canonical import digest
from evolog.models.chat import Message, Reply, Request, RouteName
from evolog.models.responses import NotOffered

# Each would let one call cost more than was reserved for it.
_UNRESERVED = (
    "best_of",
    "n_predict",
    "max_new_tokens",
    "models",
    "service_tier",
    "prediction",
    "mcp_servers",
)
# The provider would replace each with content of any length.
_STORED_CONTENT = re.compile(rb'[{,]"(?:(file_id|file_url)":"|type":"(item_reference)")')
# A request holds these under names of its own. Its key must not depend on `stream` or `n`.
_HELD_APART = (
    *("model", "messages", "input", "instructions", "system", "temperature"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n", "stream_options"),
    *("route", "headers"),
)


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
        # Clients disagree on whether Anthropic's base URL holds the version.
        route = f"{request.method} /v1{request.path.removeprefix('/v1')}"
        if route == "GET /v1/models":
            return wire.models(self._model)
        if answerer is None:
            raise wire.Refusal(409, "no_episode", "The model can be called only during a task.")
        try:
            if route not in _ROUTES:
                raise NotOffered(route)
            return await _ROUTES[route](request, answerer)
        except NotOffered as feature:
            answerer.lacks(str(feature))
            raise wire.Refusal(404, "not_offered", f"The gateway has no {feature}.") from None


class _Embed(wire.Open):
    model: str = ""
    input: str | list[int] | list[str] | list[list[int]] = Field(min_length=1)


async def _chat(http: web.Request, answerer: Answerer) -> web.Response:
    """Each of `n` choices is a call of its own, with its own reservation."""
    chat = await wire.read(http, wire.Chat)
    messages = [message.model_dump(exclude_unset=True) for message in chat.messages]
    request = _request(None, chat, messages, chat.max_completion_tokens or chat.max_tokens)
    replies = await asyncio.gather(*(answerer.answer(request) for _ in range(chat.n or 1)))
    wholes = [_whole(request, reply) for reply in replies]
    choices = [
        {"finish_reason": "stop", **whole["choices"][0], "index": index}
        for index, whole in enumerate(wholes)
    ]
    total = {"usage": wire.total_usage(reply.usage for reply in replies)} if wholes[1:] else {}
    return wire.respond(chat, {**wholes[0], "choices": choices, **total})


async def _response(http: web.Request, answerer: Answerer) -> web.Response:
    asked = await wire.read(http, responses_api.Asked)
    request = _request("responses", asked, asked.turns(), asked.max_output_tokens)
    return responses_api.respond(asked, _whole(request, await answerer.answer(request)))


async def _message(http: web.Request, answerer: Answerer) -> web.Response:
    asked = await wire.read(http, messages_api.Asked)
    request = _request("messages", asked, asked.turns(), asked.max_tokens)
    if betas := http.headers.get("anthropic-beta"):
        request = replace(request, extra={**request.extra, "headers": {"anthropic-beta": betas}})
    return messages_api.respond(asked, _whole(request, await answerer.answer(request)))


async def _embeddings(http: web.Request, answerer: Answerer) -> web.Response:
    asked = await wire.read(http, _Embed)
    is_one = isinstance(asked.input, str) or isinstance(asked.input[0], int)
    texts = [
        {"role": "input", "content": one} for one in ([asked.input] if is_one else asked.input)
    ]
    request = _request("embeddings", asked, texts, 1)
    return web.json_response(_whole(request, await answerer.answer(request)))


def _request(
    route: RouteName | None, asked: wire.Open, messages: list[Message], cap: int | None
) -> Request:
    if stored := _STORED_CONTENT.search(orjson.dumps(messages)):
        raise NotOffered(f"input by {(stored[1] or stored[2]).decode()}")
    fields = {name: value for name, value in asked.model_dump().items() if value is not None}
    extra = {name: fields[name] for name in fields if name not in (*_HELD_APART, *_UNRESERVED)}
    return Request(
        messages,
        fields.get("temperature"),
        cap,
        extra={**extra, "stream": False},
        model=fields["model"] or None,
        route=route,
    )


def _whole(request: Request, reply: Reply) -> wire.Json:
    """What the endpoint sent, or if that was in another protocol, a chat completion made of it."""
    if reply.body:
        return dict(json.loads(reply.body, strict=False))
    capped = request.max_tokens and reply.usage and reply.usage.output_tokens >= request.max_tokens
    choice: tuple[wire.Json, str] = ({"content": reply.text}, "length" if capped else "stop")
    if reply.tool_calls:
        choice = ({"content": reply.text or None, **json.loads(reply.tool_calls)}, "tool_calls")
    # An agent may quote the id in a later request, so it is the same on a resume.
    name = digest([request.messages, [(reply.text, reply.tool_calls)]])
    return wire.completion(name, request.model or "", [choice], wire.total_usage([reply.usage]))


_ROUTES = {
    "POST /v1/chat/completions": _chat,
    "POST /v1/responses": _response,
    "POST /v1/messages": _message,
    "POST /v1/embeddings": _embeddings,
}
