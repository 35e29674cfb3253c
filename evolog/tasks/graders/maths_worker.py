"""The process in which math-verify compares answers: a JSON line in, a JSON line out.

It is run as a script, imports nothing of evolog and ends when its input closes. The kernel ends
it if one comparison takes too much processor time, even in the middle of one huge power.
"""

import json
import logging
import re
import resource
import signal
import sys
import unicodedata
from contextlib import suppress
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

_MEMORY_BYTES = 2 << 30
_DELIMITED = re.compile(r"(?<!\\)\$.*(?<!\\)\$|\\\(|\\\[")
_WORDS = re.compile(r"[A-Za-z]{3,} | (?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}")
_POWER = re.compile("[⁰¹²³⁴-⁹]+")

_SEPARATOR = re.compile(
    r"""
    (?P<open>[(\[{])|(?P<close>[)\]}])|\\[,;!]
    |(?P<between>(?:\s*+(?:(?<!\d),|,(?!\d{3}(?!\d))|;|\\\\|\\q?quad\b|\b(?:and|or)\b
                          |\\text\{\s*(?:and|or)\s*\}))++(?:\s*+(?:possibly|maybe|also)\b)?)
    """,
    re.VERBOSE,
)
_INEQUALITIES = (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)
_ELLIPSIS = re.compile(r"\\[lc]?dots|\.\.\.|…")
_OPENS_WITH_WORDS = re.compile(r"(?!sqrt|sin|cos|tan|log)[A-Za-z]{2,} ")

# LaTeX for what a model types when it is not writing LaTeX.
_SPELLINGS = {
    r",\\!|\{,\}": "",  # Thousands, even inside a fraction.
    r"√\s*(?:\(([^()]*)\)|(\d+(?:\.\d+)?|\w))": r"\\sqrt{\1\2}",
    r"^(-?\d\.\d+|1)e([-+]?\d+)$": r"\1\\times10^{\2}",  # But 2e-1 may be about e.
    r"(?<=[\w)])\*\*(\d+(?:\.\d+)?)": r"^{\1}",
    r"(?<![^\d*(/+-])pi\b": r"\\pi",
}


def read(answer: str) -> Any:
    """All the values of an answer. Given several in a sentence, math-verify takes the last."""
    answer = _POWER.sub(lambda power: f"^{{{unicodedata.normalize('NFKC', power[0])}}}", answer)
    for typed, latex in _SPELLINGS.items():
        answer = re.sub(typed, latex, answer)
    values: list[str] = []
    for piece in reversed(_pieces(answer)):
        found = [r"\omega"] if _ELLIPSIS.fullmatch(piece) else _read_one(piece)
        if _OPENS_WITH_WORDS.match(piece) and not re.search(r"[\d\\$]", piece):
            continue  # A remark.
        values[:0] = found[-1:]
        if _OPENS_WITH_WORDS.match(piece):
            break  # What comes before these words is the working.
    if len(values) < 2:
        return _read_one(answer)
    several = _read_latex(", ".join(map(str, values)))
    with suppress(AttributeError, LookupError, NotImplementedError, TypeError, ValueError):
        ranges = several[0].args
        if re.search(r"\bor\b", answer) and all(r.has(*_INEQUALITIES) for r in ranges):
            several[0] = sympy.Union(*(one.as_set() for one in ranges))
    return several


def _pieces(answer: str) -> list[str]:
    """The answer, cut at each comma, "and" and the like that is outside all brackets."""
    pieces, start, depth = [], 0, 0
    for mark in _SEPARATOR.finditer(answer):
        depth += bool(mark["open"]) - bool(mark["close"])
        if mark["between"] and not depth:
            pieces.append(answer[start : mark.start()])
            start = mark.end()
    if not pieces or "\\begin" in answer:
        return []
    return [_closed(piece.strip()) for piece in (*pieces, answer[start:]) if piece.strip()]


def _closed(piece: str) -> str:
    """A cut inside $...$ leaves one of the two dollar signs."""
    if len(re.findall(r"(?<!\\)\$", piece)) != 1:
        return piece
    return f"${piece}" if piece.rstrip(".").endswith("$") else f"{piece}$"


def _read_one(answer: str) -> Any:
    """math-verify finds the mathematics in a sentence, but needs bare LaTeX put in a box."""
    is_sentence = _DELIMITED.search(answer) or ("\\" not in answer and _WORDS.search(answer))
    return (parse(answer, parsing_timeout=None) if is_sentence else []) or _read_latex(answer)


def _read_latex(latex: str) -> Any:
    """What cannot be parsed stays text. By default, any one number in it would be taken."""
    return parse(f"$\\boxed{{{latex}}}$", [LatexExtractionConfig()], parsing_timeout=None)


def equal(reference: Any, answer: Any) -> bool:
    """math-verify rounds, after which all very small numbers and differences are the same."""
    with suppress(AttributeError, LookupError, TypeError, ValueError, OverflowError):
        right, given = reference[0].doit(), answer[0].doit()
        is_percentage = any(side[0].has(sympy.UnevaluatedExpr) for side in (reference, answer))
        if right.is_Rational and given.is_Rational and not is_percentage:
            return bool(right == given)
        if right.is_number and given.is_number and 0 < abs(right.evalf()) < 1e-4:
            is_rounded = given.is_Float and float(given) == round(float(right), 6) != 0
            if not is_rounded and abs((given / right).evalf() - 1) > 0.005:
                return False
    return bool(verify(reference, answer, allow_set_relation_comp=True, timeout_seconds=None))


def serve(cpu_limit_s: float) -> None:
    logging.disable()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    read(r"\frac{1}{2}")  # Building the parser is not charged to the first answer.
    for line in sys.stdin:
        reference, answer = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)
        verdict = equal(read(reference), read(answer))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
