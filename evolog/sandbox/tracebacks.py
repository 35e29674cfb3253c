"""A program's error as its author should read it: on their own line, with what to write instead."""

import builtins
import re

import pydantic_monty as monty

from evolog.text import clip

_MARK = re.compile(r"#line (\d+): (.*)")
_ADVICE = {
    "support yield": "Build a list and return it.",
    "async (context|for|compr)|'asyncio'": "Use `await`, `asyncio.gather` and plain loops.",
    "subclassing '\\w*(Error|Exception)": 'Raise a built-in one, such as `ValueError("why")`.',
    "subclassing|'enum'|'(NamedTuple|TypedDict)'": "Use a dataclass, a dict or plain constants.",
    "one string argument": "Give the exception one string.",
    "'del' statement": "Set it to None.",
    "'super'": "Call `Base.method(self, ...)`.",
    "'(setter|cached_property)'": "Use a plain method or attribute.",
    "cannot suspend": "Call it in a loop or a comprehension first, and use the results.",
    "not an iterator": "Generator expressions, `zip` and the like are lists: wrap it in `iter()`.",
    "between instances of '[A-Z]|order option": "Compare numbers or tuples, as with `key=`.",
    "'[A-Z]\\w*' has no len": "`__len__` is not used: take the `len` of an attribute.",
    "Error' object has no attribute": "Use `str(error)`.",
    "'move_to_end'": "Write `d[key] = d.pop(key)`.",
    "'set' object has no|set.update": "Use `|=`, `&=` or `-=`.",
    "'fractions'": "Use `decimal`, or pairs of integers with `math.gcd`.",
    "'ast'": "Check syntax with `compile`, and read values with `json.loads`.",
    "No module named": "Write what you need of it in plain Python, or use it inside `run_code`.",
    f"name '({'|'.join(dir(builtins))})' is not|'re\\.\\w+' object has no|'(format_map|__\\w+__)'|"
    "cannot import|(module|type object) '.*' has no|not yet support": (
        "This subset of Python lacks it: write it out with plain functions and loops."
    ),
}


def line_mark(number: int = 0, text: str = "") -> str:
    """A comment that says which of the author's lines the code below it stands for. 0 is none."""
    return f"#line {number}: {text.strip()[:200]}"


def explain(error: monty.MontyError, source: str) -> str:
    message = str(error)
    advice = next((f" {text}" for sign, text in _ADVICE.items() if re.search(sign, message)), "")
    traced = isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError)
    lines = re.split(r"\r\n?|\n", source)
    for frame in reversed(error.traceback()) if traced else []:  # type: ignore[attr-defined]
        above = reversed(lines[: frame.line] if frame.filename != "<string>" else [])
        mark = next(filter(None, map(_MARK.match, above)), None)
        number, text = mark.groups() if mark else (frame.line, frame.source_line or "")
        if number != "0":
            return clip(message, 1000) + clip(f" (line {number}: {text.strip()})", 200) + advice
    return clip(message, 1000) + advice
