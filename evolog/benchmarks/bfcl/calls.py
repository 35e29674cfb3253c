"""Function calls as plain data. They are read from text without evaluating any of it."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter

from evolog.tasks.graders.answers import after_marker
from evolog.text import fenced_blocks

_LONGEST_TEXT = 50_000


class Call(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str
    arguments: dict[str, JsonValue] = {}


_CALLS = TypeAdapter(list[Call])


def read_calls(reply: str) -> list[Call]:
    """The calls that are the whole reply, else its last fenced block, else its "Answer:"."""
    blocks = [body for _, body in fenced_blocks(reply)]
    for text in [reply, *blocks[-1:], after_marker(reply) or ""]:
        for read in (json.loads, _from_python) if len(text) <= _LONGEST_TEXT else ():
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                found = read(text.strip("` \t\r\n"))
                calls = _CALLS.validate_python(found if isinstance(found, list) else [found])
                write_calls(calls).encode()  # A lone surrogate is not text.
                return calls
    return []


def write_calls(calls: list[Call]) -> str:
    return json.dumps([dict(call) for call in calls], ensure_ascii=False, sort_keys=True)


def _from_python(text: str) -> list[Any]:
    with warnings.catch_warnings(action="ignore"):  # About escapes in the model's strings.
        body = ast.parse(text, mode="eval").body
    return [
        _call(node) for node in (body.elts if isinstance(body, ast.List | ast.Tuple) else [body])
    ]


def _call(node: ast.expr) -> dict[str, Any]:
    if not isinstance(node, ast.Call):
        raise ValueError("not a call")
    arguments = {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    return {"name": ast.unparse(node.func), "arguments": arguments}


def _value(node: ast.expr) -> Any:
    """A literal, with tuples as lists. Any other expression stays text, as a variable's name."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(key and _value(key)): _value(value) for key, value in pairs}
    with suppress(ValueError, TypeError):
        if isinstance(value := ast.literal_eval(node), str | int | float | None):
            return value
    return ast.unparse(node)
