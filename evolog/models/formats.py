"""Replies in a fixed format: one of some choices, or named fields.

The format is always asked for in words and checked on return, since endpoints that claim to
enforce a schema do not all do so.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from evolog.tasks.graders.labels import named_labels
from evolog.text import json_objects

Turn = tuple[str, str] | dict[Literal["role", "content"], str]


class Question:
    """The arguments of a program's `ask`, as the parts of a request and a way to read its reply."""

    def __init__(
        self,
        prompt: str,
        system: str | None,
        history: Sequence[Turn] | None,
        choices: Sequence[str] | None,
        fields: Mapping[str, str] | Sequence[str] | None,
        schema: dict[str, Any] | None,
    ) -> None:
        if sum(map(bool, (choices, fields, schema))) > 1:
            raise ValueError("ask takes only one of choices, fields and schema")
        self._fields = fields if isinstance(fields, Mapping) else dict.fromkeys(fields or (), "")
        self.choices = tuple(dict.fromkeys(choices)) if choices else None
        self.schema = fields_schema(self._fields) if fields else schema or None
        instructions = [
            system or "",
            choices_instruction(tuple(choices)) if choices else "",
            fields_instruction(self._fields) if fields else "",
        ]
        self.system = "\n".join(filter(None, instructions))
        self.history = [message for turn in history or () for message in _messages(turn)]
        self.characters = len(prompt + self.system) + sum(len(m["content"]) for m in self.history)

    def read(self, text: str) -> str | dict[str, str] | None:
        found = read_reply(text, self.choices, self.schema)
        if self._fields and found is not None:
            return text_fields(found, self._fields)
        return json.dumps(found, ensure_ascii=False) if isinstance(found, dict) else found


def read_reply(text: str, choices: tuple[str, ...] | None, schema: dict[str, Any] | None) -> Any:
    """A reply as its request's format has it, or None if it does not fit."""
    if choices:
        if text.strip() in choices:
            return text.strip()
        named = named_labels(text, choices)
        return named[0] if len(named) == 1 else None
    if not schema or schema.get("type") != "object":
        return text
    # The last counts, since a model may quote or draft an object before it gives its own.
    for found in [*reversed(list(json_objects(text, nested=False))), *json_objects(text)]:
        if all(name in found for name in schema.get("required", ())):
            return found
    return None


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


def text_fields(found: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    return {name: _as_text(found[name]) for name in names}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _messages(turn: Turn) -> list[dict[str, str]]:
    if not isinstance(turn, dict):
        return [{"role": "user", "content": turn[0]}, {"role": "assistant", "content": turn[1]}]
    if turn.get("role") not in ("user", "assistant") or "content" not in turn:
        raise ValueError('an earlier turn has a "content" and the "role" user or assistant')
    return [{"role": turn["role"], "content": turn["content"]}]
