"""The server's side of Anthropic's Messages API."""

import json
from collections.abc import Iterator

from aiohttp import web
from pydantic import Field

from evolog.bridge.wire import ChatMessage, Json, Open, named_events
from evolog.models.responses import NotOffered

# What the provider would run for itself could be neither reserved nor priced.
_HOSTED_TOOLS = ("web_", "code_execution", "tool_search", "mcp_")
# For each kind of block, the fields that a stream sends after its start, and their deltas.
_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}


class Asked(Open):
    """A request for a message."""

    model: str = ""
    system: str | list[Json] | None = None
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[Json] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1)
    stream: bool | None = None

    def turns(self) -> list[Json]:
        for tool in self.tools or ():
            if str(tool.get("type")).startswith(_HOSTED_TOOLS):
                raise NotOffered(f"tool of type {tool['type']}")
        opening = [{"role": "system", "content": self.system}] * bool(self.system)
        return [*opening, *(message.model_dump(exclude_unset=True) for message in self.messages)]


def respond(asked: Asked, whole: Json) -> web.Response:
    return named_events(_events(whole)) if asked.stream else web.json_response(whole)


def _events(whole: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        names = _STREAMED.get(block["type"], ())
        empty: Json = dict.fromkeys(names, "")
        deltas = [{"type": f"{name}_delta", name: block.get(name, "")} for name in names]
        if block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {name: whole.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": whole.get("usage")}
    yield {"type": "message_stop"}
