"""Labels: which ones a set of references uses, and which ones a reply names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import takewhile

from evolog.events.tasks import Task
from evolog.tasks.graders.answers import (
    IN_WORD,
    SECOND_THOUGHTS,
    after_marker,
    first_line,
    unwrapped,
)
from evolog.text import normalise

NO_LABEL = "[]"
"""The answer of a task to which no label applies."""

_BEFORE_LABEL = re.compile(r"\W*+(?:\w++\W{0,2}:\W*+)?")  # As in "**Category:** ".
_ARTICLE = re.compile(r"\ba(?= (?!and\b|or\b)[a-z]{2})")
_ZERO_DECIMALS = re.compile(r"(?<=\d)\.0++(?!\.?\d)")
# The 5 in "4 out of 5", "2.5" and "-5" is not the label 5.
_OTHER_NUMBER = r"(?:/|out of )\d++|(?<!\d)\d++\.\d++|(?<!\w)-\d++"


def split_labels(answer: str) -> list[str]:
    labels = (label.strip() for label in answer.replace("；", ";").split(";"))
    return [label for label in labels if label and label != NO_LABEL]


def label_key(text: str) -> str:
    """What all spellings of a label have in common."""
    plain = normalise(text.replace("_", " ")).replace("−", "-")
    return (_ZERO_DECIMALS.sub("", plain).rstrip(".") if "." in plain else plain) or text


def count_labels(answers: Mapping[str, int]) -> Counter[str]:
    """How often each label occurs, under its commonest spelling, given each answer's count."""
    spellings = Counter[str]()
    for answer, count in answers.items():
        for label in split_labels(answer):
            spellings[label] += count
    usual: dict[str, str] = {}
    labels = Counter[str]()
    for label, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        labels[usual.setdefault(label_key(label), label)] += count
    return labels


def labels_of(tasks: Iterable[Task]) -> tuple[str, ...]:
    """The distinct labels in the tasks' answers."""
    return tuple(sorted(count_labels(Counter(task.answer for task in tasks))))


def named_labels(reply: str, labels: tuple[str, ...]) -> list[str]:
    """The labels in a reply's answer. A label inside a longer one that matches is not named."""
    spelling, pattern = _label_finder(labels)
    inner = unwrapped(reply)
    is_wrapped = inner != reply.strip()
    if "a" in spelling:
        inner = _ARTICLE.sub("", inner)
    stated = after_marker(inner)
    answer = stated or inner
    lines = [label_key(line) for line in answer.split("\n") if line.strip()]

    def find(text: str) -> list[str]:
        return [match[1] or "" for match in pattern.finditer(text) if match.lastindex]

    if all(re.match(r"(?:[-*•]|\d+\.)\s", line) for line in lines) or (is_wrapped and not stated):
        found = []
    elif stated:
        found = list(takewhile(bool, find(label_key(first_line(stated)))))
    else:
        # A conclusion comes last, unless the first line, and no other, is a label alone.
        leads = _alone(lines[0], pattern) and not any(_alone(line, pattern) for line in lines[1:])
        line = lines[0 if leads and not SECOND_THOUGHTS.search(answer) else -1]
        found = list(filter(None, find(line)))
    return [spelling[key] for key in dict.fromkeys(found or find(label_key(answer))) if key]


def _alone(line: str, labels: re.Pattern[str]) -> bool:
    """Whether a line gives one label and says nothing more."""
    if not ((label := labels.search(line)) and label[1]):
        return False
    return not line[label.end() :].strip("*.") and bool(
        _BEFORE_LABEL.fullmatch(line, 0, label.start())
    )


@lru_cache(maxsize=1024)
def _label_finder(labels: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """The labels by key, and a pattern whose groups are a key and the start of a reason."""
    spelling = {label_key(label): label for label in reversed(labels)}
    longest_first = "|".join(map(re.escape, sorted(spelling, key=lambda key: (-len(key), key))))
    label = rf"(?<!{IN_WORD})(?<!\bno[tn][ -])({longest_first or '(?!)'})(?!{IN_WORD}|\.\d)"
    return spelling, re.compile(rf"{label}|\b(because|since)\b|{_OTHER_NUMBER}")
