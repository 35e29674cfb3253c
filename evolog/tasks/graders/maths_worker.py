"""The process in which math-verify compares answers: a JSON line in, a JSON line out.

It is run as a script, imports nothing of evolog and ends when its input closes. The kernel ends
it if one comparison takes too much processor time, even in the middle of one huge power.
"""

import json
import logging
import math
import re
import resource
import signal
import sys
import unicodedata
from contextlib import suppress
from typing import Any

from math_verify import parse, verify

_MEMORY_BYTES = 2 << 30
_DELIMITED = re.compile(r"(?<!\\)\$.*(?<!\\)\$|\\\(|\\\[")
_WORDS = re.compile(r"[A-Za-z]{3,} | (?!sqrt|sin|cos|tan|log)[A-Za-z]{3,}")
_POWER = re.compile("[⁰¹²³⁴-⁹]+")

# LaTeX for what a model types when it is not writing LaTeX.
_SPELLINGS = {
    r",\\!|\{,\}": "",  # Thousands, even inside a fraction.
    r"√\s*(?:\(([^()]*)\)|(\d+(?:\.\d+)?|\w))": r"\\sqrt{\1\2}",
    r"^(-?\d\.\d+|1)e([-+]?\d+)$": r"\1\\times10^{\2}",  # But 2e-1 may be about e.
    r"(?<=[\w)])\*\*(\d+(?:\.\d+)?)": r"^{\1}",
    r"(?<![^\d*(/+-])pi\b": r"\\pi",
}


def read(answer: str) -> Any:
    """math-verify finds the mathematics in a sentence, but needs bare LaTeX put in a box."""
    answer = _POWER.sub(lambda power: f"^{{{unicodedata.normalize('NFKC', power[0])}}}", answer)
    for typed, latex in _SPELLINGS.items():
        answer = re.sub(typed, latex, answer)
    is_sentence = _DELIMITED.search(answer) or ("\\" not in answer and _WORDS.search(answer))
    found = parse(answer, parsing_timeout=None) if is_sentence else []
    return found or parse(f"$\\boxed{{{answer}}}$", parsing_timeout=None)


def equal(reference: Any, answer: Any) -> bool:
    """math-verify rounds to six places, after which all very small numbers are the same."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        right, given = float(reference[0]), float(answer[0])
        is_near = given and (given == round(right, 6) or math.isclose(right, given, rel_tol=0.005))
        if 0 < abs(right) < 1e-4 and not is_near:
            return False
    return bool(verify(reference, answer, timeout_seconds=None))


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
