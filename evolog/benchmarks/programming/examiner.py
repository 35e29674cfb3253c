"""Compares a solution's outputs with a reference's, by the rules of EvalPlus 0.3.1."""

import copy
import json
import math
from typing import Any

import numpy as np

from evolog.tasks.graders.harness import remote


def run(reference: str, entry_point: str, inputs: str, atol: float) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(reference, namespace)
    function = getattr(remote.solution, entry_point)
    for arguments in json.loads(inputs):
        call = f"{entry_point}({remote.show(*arguments)})"
        try:
            actual = function(*arguments)
        except Exception as error:
            return {"score": 0, "remarks": "\n".join([call, *(remote.tracebacks or [str(error)])])}
        if entry_point == "find_zero":  # A polynomial has many roots, and any will do.
            expected, right = "a root", _is_root(arguments[0], actual, atol)
        else:
            expected = namespace[entry_point](*copy.deepcopy(arguments))
            # As in EvalPlus, the tolerance stays on for the rest of the inputs.
            atol = atol or (1e-6 if _is_floats(expected) else 0)
            right = _matches(actual, expected, atol)
        if not right:
            remarks = f"{call} returned {remote.show(actual)}; expected {remote.show(expected)}"
            return {"score": 0, "remarks": remarks}
    return {"score": 1, "remarks": ""}


def _is_floats(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, float) for item in items)


def _matches(actual: Any, expected: Any, atol: float) -> bool:
    try:
        if actual == expected:
            return True
        if not atol or type(actual) is not type(expected):
            return False
        same_length = not isinstance(expected, list | tuple) or len(actual) == len(expected)
        return same_length and np.allclose(actual, expected, rtol=1e-7, atol=atol)
    except Exception:
        return False


def _is_root(coefficients: list[float], x: Any, atol: float) -> bool:
    try:
        return abs(sum(c * math.pow(x, power) for power, c in enumerate(coefficients))) <= atol
    except (TypeError, ValueError, OverflowError):
        return False
