"""One spelling for every value, so that hashes, random streams and artifacts never drift."""

import hashlib
import math
import random
from typing import Any

import orjson
from pydantic import BaseModel


def canonical_json(value: object, *, indent: bool = False) -> bytes:
    """UTF-8 JSON with sorted keys. NaN and infinity are refused, not written as null."""
    layout = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE if indent else 0
    encoded = orjson.dumps(value, default=_fields, option=orjson.OPT_SORT_KEYS | layout)
    if b"null" in encoded:
        _refuse_non_finite(value)
    return encoded


def digest(value: object, length: int = 16) -> str:
    """The first `length` hex digits of the SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:length]


def random_stream(seed: int, *place: object) -> random.Random:
    """The random stream that belongs to one place in a run."""
    return random.Random(int(digest([seed, *place]), 16))


def _fields(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    raise TypeError(f"{type(value).__name__} is not JSON")


def _refuse_non_finite(value: object) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} cannot be written as JSON")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _refuse_non_finite(item)
