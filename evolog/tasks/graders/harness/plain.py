"""Python data as JSON. Decoding builds only the types listed here and runs no code of the sender.

A subclass arrives as its base type, so whatever it did to `==` is left behind.
"""

import base64
import datetime
import json
import struct
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

_COLLECTIONS = (tuple, set, frozenset, deque)
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, set, dict)}
_AS_THEY_ARE = {str, float, bool, type(None)}


def _refuse(value: object) -> Any:
    raise TypeError(f"a {type(value).__name__} is not plain data")


def dumps(value: object, refer: Callable[[Any], Any] = _refuse) -> bytes:
    """`refer` gives a handle for anything that is not plain data."""

    def encode(item: Any) -> Any:
        if type(item) in _AS_THEY_ARE:
            return item
        if isinstance(item, int):  # Decimal digits take quadratic time to write and read.
            return item if item.bit_length() < 256 else {"int": [hex(item)]}
        if isinstance(item, str | float):
            return item
        if isinstance(item, list):
            if len(item) > 16 and set(map(type, item)) == {float}:  # Much faster than digits.
                return {"floats": [encode(struct.pack(f"<{len(item)}d", *item))]}
            return [encode(element) for element in item]
        if isinstance(item, np.number | np.bool_) and not isinstance(item.item(), np.generic):
            return encode(item.item())
        tag, *parts = _take_apart(item) or ("handle", refer(item))
        return {tag: encode(parts)}

    return json.dumps(encode(value), separators=(",", ":")).encode()


def loads(message: bytes | str, resolve: Callable[[Any], Any] = _refuse) -> Any:
    builders = _BUILDERS | {"handle": resolve}

    def build(tagged: dict[str, Any]) -> Any:
        [(tag, parts)] = tagged.items()
        return builders[tag](*parts)

    return json.loads(message, object_hook=build)


def _take_apart(item: Any) -> tuple[Any, ...] | None:
    for kind in _COLLECTIONS:
        if isinstance(item, kind):
            return kind.__name__, list(item)
    match item:
        case defaultdict() if item.default_factory in _TYPES.values():
            return "defaultdict", [*item], [*item.values()], item.default_factory
        case type() if item in _TYPES.values():
            return "type", item.__name__
        case dict():
            return "Counter" if isinstance(item, Counter) else "dict", [*item], [*item.values()]
        case bytes() | bytearray():
            return "bytes", base64.b64encode(item).decode()
        case complex():
            return "complex", item.real, item.imag
        case range():
            return "range", item.start, item.stop, item.step
        case Fraction():
            return "Fraction", item.numerator, item.denominator
        case Decimal():
            return "Decimal", str(item)
        case datetime.date():
            return "datetime" if isinstance(item, datetime.datetime) else "date", item.isoformat()
        case datetime.timedelta():
            return "timedelta", item.days, item.seconds, item.microseconds
    if hasattr(type(item), "__array__"):
        array = np.asarray(item)
        if array.dtype.hasobject:
            return "objects", array.tolist()
        return "array", array.tobytes(), array.dtype.str, array.shape
    if type(item).__module__.startswith("networkx.") and type(item).__name__ in _GRAPHS:
        return "graph", type(item).__name__, [*item.nodes(data=True)], [*item.edges(data=True)]
    return None


def _graph(kind: str, nodes: list[Any], edges: list[Any]) -> Any:
    import networkx

    graph: Any = networkx.DiGraph() if kind == "DiGraph" else networkx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


_GRAPHS = ("Graph", "DiGraph")
_BUILDERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (*_COLLECTIONS, complex, range, Fraction, Decimal)},
    "int": lambda digits: int(digits, 16),
    "floats": lambda data: np.frombuffer(data, "<f8").tolist(),
    "dict": _dict,
    "Counter": lambda keys, values: Counter(_dict(keys, values)),
    "defaultdict": lambda keys, values, factory: defaultdict(factory, _dict(keys, values)),
    "type": _TYPES.__getitem__,
    "bytes": base64.b64decode,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": datetime.timedelta,
    "array": lambda data, dtype, shape: np.frombuffer(data, dtype).reshape(shape).copy(),
    "objects": lambda items: np.array(items, dtype=object),
    "graph": _graph,
}
