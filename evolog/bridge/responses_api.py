"""OpenAI's Responses API as chat completions, since many agents use it by default.

Only what a chat completion can do is offered: text, images, function tools and JSON formats.
"""

from collections.abc import Iterator

import orjson
from aiohttp import web
from pydantic import Field

from evolog.bridge.wire import Chat, Json, Open, Refusal, event_stream

_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_SAME_IN_CHAT = ("temperature", "top_p", "parallel_tool_calls")


class NotOffered(Exception):
    """Names what was asked for."""


class Asked(Open):
    """A request for a response."""

    input: str | list[Json] = Field(min_length=1)
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: Json | None = None
    reasoning: Json | None = None
    max_output_tokens: int | None = None
    stream: bool | None = None


def as_chat(asked: Asked) -> Chat:
    rest = asked.model_extra or {}
    for name in _STATEFUL:
        if rest.get(name):
            raise NotOffered(f"{name} in POST /v1/responses")
    layout, choice = (asked.text or {}).get("format") or {"type": "text"}, asked.tool_choice
    try:
        formats = {"text": None, "json_object": layout, "json_schema": _nested(layout)}
        return Chat.model_validate(
            {
                **{name: rest.get(name) for name in _SAME_IN_CHAT},
                "messages": _messages(asked),
                "max_tokens": asked.max_output_tokens,
                "tools": [_function(tool) for tool in asked.tools or ()] or None,
                "tool_choice": _function(choice) if isinstance(choice, dict) else choice,
                "response_format": formats[layout["type"]],
                "reasoning_effort": (asked.reasoning or {}).get("effort"),
            }
        )
    except (LookupError, TypeError, ValueError) as error:
        raise Refusal(400, "invalid_request", f"The request is malformed: {error!r}") from None


def respond(asked: Asked, completion: Json) -> web.Response:
    [choice], usage = completion["choices"], completion["usage"]
    name, cut = completion["id"].removeprefix("chatcmpl-"), choice["finish_reason"] == "length"
    whole = {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": completion["created"],
        "model": completion["model"],
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": list(_items(name, choice["message"])),
        "tools": asked.tools or [],
        "tool_choice": asked.tool_choice or "auto",
        "parallel_tool_calls": True,
        "usage": usage
        and {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        },
    }
    if not asked.stream:
        return web.json_response(whole)
    events = (
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(_events(whole))
    )
    return event_stream(
        b"event: %b\ndata: %b" % (e["type"].encode(), orjson.dumps(e)) for e in events
    )


def _messages(asked: Asked) -> list[Json]:
    messages: list[Json] = []
    if asked.instructions:
        messages.append({"role": "system", "content": asked.instructions})
    if isinstance(asked.input, str):
        return [*messages, {"role": "user", "content": asked.input}]
    for item in asked.input:
        match item.get("type", "message"):
            case "message":
                role = "system" if item["role"] == "developer" else item["role"]
                messages.append({"role": role, "content": _content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                output = _content(item["output"])
                messages.append(
                    {"role": "tool", "tool_call_id": item["call_id"], "content": output}
                )
            case other:
                raise NotOffered(f"input of type {other}")
    return messages


def _content(parts: str | list[Json]) -> str | list[Json]:
    if isinstance(parts, str):
        return parts
    if all("text" in part for part in parts):
        return "".join(part["text"] for part in parts)
    return list(map(_part, parts))


def _part(part: Json) -> Json:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if not part.get("image_url"):
        raise NotOffered(f"content of type {part['type']}")
    return {"type": "image_url", "image_url": {"url": part["image_url"]}}


def _function(tool: Json) -> Json:
    if tool["type"] != "function":
        raise NotOffered(f"tool of type {tool['type']}")
    return _nested(tool)


def _nested(flat: Json) -> Json:
    """Chat keeps the details of a tool or a format under the name of its type."""
    details = {name: value for name, value in flat.items() if name != "type" and value is not None}
    return {"type": flat["type"], flat["type"]: details}


def _items(name: str, message: Json) -> Iterator[Json]:
    done = {"status": "completed"}
    if text := message["content"]:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        yield {
            "type": "message",
            "id": f"msg_{name}",
            "role": "assistant",
            "content": content,
        } | done
    for number, call in enumerate(message.get("tool_calls", ())):
        ids = {"id": f"fc_{name}{number}", "call_id": call["id"]}
        yield {"type": "function_call", **ids, **call["function"], **done}


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield "output_item.added", {**place, "item": {**item, **empty, "status": "in_progress"}}
        if item["type"] == "message":
            [part], within = item["content"], {**place, "content_index": 0, "logprobs": []}
            yield "content_part.added", {**within, "part": {**part, "text": ""}}
            yield "output_text.delta", {**within, "delta": part["text"]}
            yield "output_text.done", {**within, "text": part["text"]}
            yield "content_part.done", {**within, "part": part}
        else:
            yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
            yield "function_call_arguments.done", {**place, "arguments": item["arguments"]}
        yield "output_item.done", {**place, "item": item}
    yield whole["status"], {"response": whole}
