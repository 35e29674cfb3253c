"""The server's side of OpenAI's wire format, for the gateway and for a served bundle.

Every error has OpenAI's shape, and no request from a web page is answered.
"""

import hmac
import ipaddress
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import orjson
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evolog.errors import BadInput, describe
from evolog.events.effects import Usage
from evolog.text import well_formed

MAX_REQUEST_BYTES = 16 * 2**20

Json = dict[str, Any]
Handler = Callable[[web.Request], Awaitable[web.Response]]
M = TypeVar("M", bound=BaseModel)

_log = logging.getLogger("evolog")


class Refusal(Exception):
    """An error for the client."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    def response(self) -> web.Response:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": well_formed(str(self)), "type": kind, "param": None, "code": self.code}
        # Whatever was worth retrying has been, and a client's retries would be paid for again.
        headers = {} if self.status == 429 else {"x-should-retry": "false"}
        return web.json_response({"error": error}, status=self.status, headers=headers)


class Open(BaseModel):
    """A part of a request, which keeps the fields that it does not name."""

    model_config = ConfigDict(extra="allow")


class ChatMessage(Open):
    role: str
    content: str | list[Json] | None = None


class Chat(Open):
    """A request for a chat completion."""

    model: str = ""
    messages: list[ChatMessage] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int | None = Field(None, ge=1, le=128)
    stream: bool | None = None
    stream_options: Json | None = None


@asynccontextmanager
async def listen(handler: Handler, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve until the block ends, and give the base URL. A client that hangs up is cancelled."""

    async def guarded(request: web.Request) -> web.Response:
        try:
            _refuse_browsers(request, host)
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()
        except Exception as error:
            _log.warning(f"A request failed: {error!r}")
            return Refusal(500, "internal_error", "The request failed inside evolog.").response()

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", guarded)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            advice = "Give another --port or --host."
            raise BadInput(f"Cannot listen on {host}:{port}: {error.strerror}. {advice}") from None
        name = f"[{host}]" if ":" in host else host
        yield f"http://{name}:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def authorised(request: web.Request, tokens: Iterable[str]) -> str:
    """The token that the request carries as its API key, which must be one of these."""
    bearer = request.headers.get("Authorization", "").partition(" ")[2]
    given = request.headers.get("x-api-key", bearer).encode(errors="replace")
    for token in tokens:
        if hmac.compare_digest(token.encode(), given):
            return token
    raise Refusal(401, "invalid_api_key", "The API key is not the token of this endpoint.")


async def read(request: web.Request, kind: type[M]) -> M:
    try:
        return kind.model_validate(_plain_json(await request.read()))
    except web.HTTPRequestEntityTooLarge:
        limit = f"A request is at most {MAX_REQUEST_BYTES // 2**20} MiB."
        raise Refusal(413, "request_too_large", limit) from None
    except ValidationError as error:
        raise Refusal(400, "invalid_request", describe(error)) from None


def models(name: str) -> web.Response:
    model = {"id": name, "object": "model", "created": 0, "owned_by": "evolog"}
    return web.json_response({"object": "list", "data": [model]})


def total_usage(usages: Iterable[Usage | None]) -> Json | None:
    """The sum, which is unknown if any part of it is."""
    prompt = reply = 0
    for usage in usages:
        if usage is None:
            return None
        prompt, reply = prompt + usage.input_tokens, reply + usage.output_tokens
    return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}


def completion(
    name: str, model: str, choices: Iterable[tuple[Json, str]], usage: Json | None, created: int = 0
) -> Json:
    """`choices` are the fields of each message, with the reason why it finished."""
    return {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": created,
        "model": model,
        "choices": [
            {"index": index, "message": {"role": "assistant", **fields}, "finish_reason": finish}
            for index, (fields, finish) in enumerate(choices)
        ],
        "usage": usage,
    }


def respond(chat: Chat, whole: Json) -> web.Response:
    """A completion in the form that was asked for. A stream is sent once it is complete."""
    if not chat.stream:
        return web.json_response(whole)
    chunks = _chunks(whole, bool((chat.stream_options or {}).get("include_usage")))
    return _event_stream([*(f"data: {json.dumps(chunk)}" for chunk in chunks), "data: [DONE]"])


def named_events(events: Iterable[Json]) -> web.Response:
    return _event_stream(f"event: {e['type']}\ndata: {json.dumps(e)}" for e in events)


def _event_stream(events: Iterable[str]) -> web.Response:
    body = "".join(f"{event}\n\n" for event in events)
    return web.Response(text=body, content_type="text/event-stream")


def _chunks(whole: Json, with_usage: bool) -> Iterator[Json]:
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    for choice in whole["choices"]:
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
        rest = {name: value for name, value in choice.items() if name != "message"}
        yield {**head, "choices": [{**rest, "delta": delta, "finish_reason": None}]}
        ending = {name: choice[name] for name in ("index", "finish_reason")}
        yield {**head, "choices": [{**ending, "delta": {}}]}
    if with_usage:
        yield {**head, "choices": [], "usage": whole.get("usage")}


def _plain_json(body: bytes) -> object:
    try:
        value = orjson.loads(body)
        orjson.dumps([[value]])  # It reads deeper nesting than it can write to the log.
    except (ValueError, TypeError) as error:
        raise Refusal(400, "invalid_json", f"The body is not plain JSON: {error}") from None
    return value


def _refuse_browsers(request: web.Request, bound_to: str) -> None:
    """A page can post to loopback, or reach it under a name of its own that resolves there."""
    try:
        foreign = is_loopback(bound_to) and not is_loopback(request.url.host or "")
    except ValueError:
        foreign = True
    if foreign or "Origin" in request.headers:
        message = "Requests from web pages, or for another host's name, are refused."
        raise Refusal(403, "forbidden", message)
