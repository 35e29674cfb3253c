"""Which built-in grader suits a set of answers."""

import re
from collections import Counter
from collections.abc import Sequence

from evolog.events.tasks import Task
from evolog.tasks.files.spans import alternatives
from evolog.tasks.graders.answers import UNSPACED
from evolog.tasks.graders.text import split_labels
from evolog.text import normalise

# With a leading zero, as in 007, digits are a code and not a quantity.
QUANTITY = re.compile(
    r"""
    [-−+]?[$€£¥]?
    (?:(?:0|[1-9]\d{0,99})(?:\.\d{1,99}|,\d\d?)?
      |[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?
      |[1-9]\d{0,2}(?:\.\d{3})+,\d+
      |[1-9]\d{0,2}(?:[\u00a0\u202f]\d{3})+(?:[.,]\d+)?
      |\.\d{1,99})
    (?:[eE][-+]?\d{1,2}|/[1-9]\d{0,19}|%)?
    """,
    re.VERBOSE,
)
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_LATEX = re.compile(r"\\(?:boxed|[dt]?frac|sqrt|pi|circ|infty|left|text(?=\{))(?![A-Za-z])")
_WORD = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{4}")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_LONGEST_EXPRESSION = 150
_MOST_LABELS = 300
_LONGEST_LABEL_WORDS = 8
_LONGEST_EXACT_WORDS = 3


def suggest_grader(tasks: Sequence[Task]) -> str:
    """One of `drop`, `number`, `choice`, `math`, `python`, `labels`, `exact` and `f1`."""
    answered = [task for task in tasks if task.answer]
    answers = [task.answer for task in answered]
    if not answers:
        return "exact"
    if answers[0] in map(alternatives, answered[0].reference.values()):
        return "drop"
    if all(names_an_option(task.answer, task.prompt) for task in answered):
        return "choice"
    if _are_quantities(answers):
        return "number"
    if all(answer.startswith("assert ") for answer in answers):
        return "python"
    if are_mathematics(answers):
        return "math"
    if are_labels(answers):
        return "labels"
    long = sum(_length(answer) > _LONGEST_EXACT_WORDS for answer in answers)
    return "f1" if long > len(answers) / 4 else "exact"


def _length(text: str) -> float:
    """In words. In a script without spaces, a word is about three characters."""
    unspaced = 0 if text.isascii() else len(_UNSPACED.findall(text))
    return max(len(text.split()), unspaced / 3)


def names_an_option(answer: str, prompt: str) -> bool:
    """A letter is an option only if the prompt offers it; otherwise it may be a grade."""
    letter = _LETTER.fullmatch(answer)
    return bool(letter and re.search(rf"(?<!\w){letter[1]}[).:]", prompt, re.IGNORECASE))


def are_mathematics(answers: Sequence[str]) -> bool:
    """Whether they are expressions or worked solutions, a fair share of them in LaTeX."""
    in_latex = sum(bool(_LATEX.search(answer)) for answer in answers if "\\" in answer)
    if in_latex <= len(answers) / 20:
        return False
    unboxed = [answer for answer in answers if "\\boxed" not in answer]
    in_words = sum(bool(_WORD.search(answer)) for answer in unboxed)
    return in_words <= len(answers) / 4 and all(len(a) <= _LONGEST_EXPRESSION for a in unboxed)


def _are_quantities(answers: Sequence[str]) -> bool:
    # GSM8K's layout gives the number after a worked solution.
    spellings = {answer.rpartition("####")[2].strip() for answer in answers}
    if not all(map(QUANTITY.fullmatch, spellings)):
        return False
    # Beside 1.1, 1.10 is a version or a section.
    return not any(
        re.fullmatch(r"\d+\.\d*[1-9]0+", spelling) and spelling.rstrip("0") in spellings
        for spelling in spellings
    )


def are_labels(answers: Sequence[str]) -> bool:
    """Whether the answers come from a short list, most of which is seen more than once."""
    counts = Counter[str]()
    for answer, count in Counter(answers).items():
        for label in split_labels(answer):
            counts[normalise(label)] += count
    return (
        1 < len(counts) <= min(_MOST_LABELS, counts.total() / 2)
        and sum(count == 1 for count in counts.values()) <= counts.total() / 5
        and all(_length(label) <= _LONGEST_LABEL_WORDS for label in counts)
    )
