"""Replies in a fixed format: one of some choices, or named fields.

The format is always asked for in words and checked on return, since endpoints that claim to
enforce a schema do not all do so.
"""

import json
from collections.abc import Mapping
from typing import Any

from evolog.models.chat import Request
from evolog.tasks.graders.text import named_labels
from evolog.text import json_objects


def fields_schema(fields: Mapping[str, str]) -> dict[str, Any]:
    """A strict JSON Schema for an object of text fields, each with its description."""
    return object_schema(
        {
            name: {"type": "string", **({"description": meaning} if meaning else {})}
            for name, meaning in fields.items()
        }
    )


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def choices_instruction(choices: tuple[str, ...]) -> str:
    return f"Reply with exactly one of: {', '.join(choices)}"


def fields_instruction(fields: Mapping[str, str]) -> str:
    example = {name: meaning or "..." for name, meaning in fields.items()}
    return f"Reply with one JSON object, laid out as {json.dumps(example, ensure_ascii=False)}"


def read_reply(request: Request, text: str) -> str | dict[str, str] | None:
    """A reply as its request's format has it, or None if it does not fit."""
    if request.choices:
        if text.strip() in request.choices:
            return text.strip()
        named = named_labels(text, request.choices)
        return named[0] if len(named) == 1 else None
    if request.schema:
        names = request.schema["required"]
        for found in json_objects(text):
            if all(found.get(name) is not None for name in names):
                return {name: _as_text(found[name]) for name in names}
        return None
    return text


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
