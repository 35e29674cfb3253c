"""Graders for short text: `exact`, `choice`, `labels` and `labels-f1`."""

import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from evolog.canonical import normalise
from evolog.events.tasks import GraderSpec, Task
from evolog.tasks.graders.answers import (
    IN_WORD,
    announced,
    fenced_blocks,
    final_answer,
    first_line,
    short_answer,
)
from evolog.tasks.graders.base import Grade, Grader, Services

_WRAPPING = " \t\n*`\"'"
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
# Mathematics, emphasis, or the brackets of "Answer: <your answer>".
_ENCLOSED = re.compile(r"\$+([^$]+)\$+|\\\((.+)\\\)|_+([^_]+)_+|<([^<>]+)>")

_LETTER = rf"(?<!{IN_WORD})(?<!['’_])([A-Z])(?!{IN_WORD}|['’_])"
# "A" and "I" followed by a word are English, not options.
_OPTION = re.compile(rf"(?![AI] (?!is\b|because\b|since\b)[a-z])(?=[A-J]){_LETTER}")
_CHOSEN_OPTION = re.compile(rf"\b(?:correct|best|right) (?:option|choice) is[ :*(]*+{_LETTER}")
_LISTED_OPTION = re.compile(r"^[ *(\[]{0,4}([A-Za-z])[).:\]](?!\w)(.*)", re.MULTILINE)
_SEVERAL_OPTIONS = re.compile(
    r"\W*+(?:[Bb]oth |[Ee]ither )?[A-Z][ )*]*+(?:[,;/]|or\b|and\b)[ (*]*+[A-Z](?![\w'’]| [a-z])"
)

_BEFORE_LABEL = re.compile(r"\W*+(?:[\w ]{1,20}\W{0,2}:\W*+)?")  # As in "**Category:** ".
_ASIDE = re.compile(r"\([^()]*\)|\b(?:and|or|also|maybe|perhaps|possibly)\b")
_REASON = re.compile(rf"[(:]|\. | [-–—] |\b(?:because|since)\b|{IN_WORD} {IN_WORD}")


class ExactGrader(Grader):
    """The answer equals the reference, apart from case, spacing, quotes and a full stop.

    A reference that is a JSON object or list is compared as data.
    """

    def ballot(self, result: str) -> str | None:
        # The lines of a paragraph may be one answer, so only a box or a blank line ends it.
        stated = announced(result)
        paragraph = stated.partition("\n\n")[0] if stated else result
        return _bare(short_answer(result) if "\\boxed" in result else paragraph) or None

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        whole, short = final_answer(result), short_answer(result)
        readings = [result, whole, short, *(code for _, code in fenced_blocks(whole)[-1:])]
        if enclosed := _ENCLOSED.fullmatch(short.strip("*. ")):
            readings.append("".join(enclosed.groups("")))
        return Grade(score=_bare(task.answer) in map(_bare, readings))


class ChoiceGrader(Grader):
    """The answer is the letter of the right option, or else that option's text."""

    answer_format = 'End your reply with a line of the form "Answer: <letter>".'

    def check(self, task: Task) -> None:
        if not lone_letter(task.answer):
            raise ValueError(f"the answer {task.answer[:40]!r} is not an option's letter")

    def extract(self, result: str) -> str | None:
        result = unicodedata.normalize("NFKC", result).strip()
        answer = short_answer(result)
        for line in (answer, answer.rpartition("\n")[2], first_line(answer)):
            if letter := lone_letter(line):
                return letter
        if _SEVERAL_OPTIONS.match(answer):
            return None
        # A reply that goes through the options one by one has not chosen the first.
        listed = len(_LISTED_OPTION.findall(answer)) == 1 and _LISTED_OPTION.match(answer)
        if listed and (answer != result or listed[1].upper() <= "J"):  # Not the "Q:" of a question.
            return listed[1].upper()
        if answer != result and (stated := _OPTION.search(answer)):
            return stated[1]
        mentioned: list[str] = _CHOSEN_OPTION.findall(result) or _OPTION.findall(result)
        return mentioned[-1] if mentioned else None

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        said = short_answer(result)
        by_text = {_bare(text): letter for letter, text in _LISTED_OPTION.findall(task.prompt)}
        spelled_out = said and not lone_letter(said) and by_text.get(_bare(said), "").upper()
        return Grade(score=(spelled_out or self.extract(result)) == lone_letter(task.answer))


class LabelsF1Grader(Grader):
    """F1 of the labels named against the reference's, which `;` separates."""

    def __init__(self, spec: GraderSpec) -> None:
        super().__init__(spec)
        self.answer_format = (
            f"The labels are: {'; '.join(spec.labels)}\n"
            'End your reply with a line of the form "Answer: <label>". '
            'If several labels apply, separate them with ";".'
        )

    def check(self, task: Task) -> None:
        if not split_labels(task.answer):
            raise ValueError("the answer names no label")

    def extract(self, result: str) -> str | None:
        return "; ".join(sorted(named_labels(result, self.spec.labels))) or None

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        wanted = split_labels(task.answer)
        named = named_labels(result, (*self.spec.labels, *wanted))
        right, given = set(map(_label_key, wanted)), set(map(_label_key, named))
        return Grade(score=set_f1(given, right))


class LabelsGrader(LabelsF1Grader):
    """As `labels-f1`, but where one label is right, naming several earns nothing."""

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        grade = await super().grade(task, result, services)
        return grade if len(split_labels(task.answer)) > 1 else Grade(score=grade.score == 1)


def split_labels(answer: str) -> list[str]:
    return [label.strip() for label in re.split("[;；]", answer) if label.strip()]


def labels_of(tasks: Iterable[Task]) -> tuple[str, ...]:
    """The distinct labels in the tasks' answers, each as first spelled."""
    labels: dict[str, str] = {}
    for task in tasks:
        for label in split_labels(task.answer):
            labels.setdefault(_label_key(label), label)
    return tuple(sorted(labels.values()))


def named_labels(reply: str, labels: tuple[str, ...]) -> list[str]:
    """The labels in a reply's answer. A label inside a longer one that matches is not named."""
    spelling, pattern = _label_finder(labels)
    stated = announced(reply)
    answer = stated or reply
    lines = [line for line in answer.split("\n") if line.strip()]
    if all(re.match(r"\s*(?:[-*•]|\d+\.)\s", line) for line in lines):
        found = []
    else:
        first, last = (pattern.split(_label_key(line)) for line in (lines[0], lines[-1]))
        # A conclusion comes last, unless it is announced or opens the reply on a line of its own.
        found = _before_reasons(first if stated or (_alone(first) and not _alone(last)) else last)
    return [spelling[key] for key in dict.fromkeys(found or pattern.findall(_label_key(answer)))]


def set_f1(given: set[str], right: set[str]) -> float:
    return 2 * len(given & right) / (len(given) + len(right))


def lone_letter(text: str) -> str | None:
    match = re.fullmatch(r"\W*+([A-Za-z])\W*", text)
    return match[1].upper() if match else None


def _alone(pieces: list[str]) -> bool:
    """Whether a line, split at its labels, gives one and says nothing more."""
    ends_there = len(pieces) == 3 and not pieces[2].strip("*.")
    return ends_there and bool(_BEFORE_LABEL.fullmatch(pieces[0]))


def _before_reasons(pieces: list[str]) -> list[str]:
    """The labels of a line that is split at them. If it opens with some, a reason may follow."""
    labels = pieces[1::2]
    if _BEFORE_LABEL.fullmatch(pieces[0]):
        for count, gap in enumerate(pieces[2:-1:2], 1):
            if _REASON.search(_ASIDE.sub("", gap.rpartition(";")[2])):
                return labels[:count]
    return labels


@lru_cache(maxsize=1024)
def _label_finder(labels: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    spelling = {_label_key(label): label for label in reversed(labels)}
    longest_first = "|".join(map(re.escape, sorted(spelling, key=lambda key: (-len(key), key))))
    before = rf"(?<!{IN_WORD})(?<!\bno[tn][ -])"
    return spelling, re.compile(rf"{before}({longest_first or '(?!)'})(?!{IN_WORD})")


def _label_key(text: str) -> str:
    return normalise(text.replace("_", " ")) or text


def _bare(text: str) -> str:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text), ensure_ascii=False, sort_keys=True)
    plain = normalise(text).translate(_STRAIGHT_QUOTES)
    return plain.strip(_WRAPPING).removesuffix(".").removesuffix("。").strip(_WRAPPING) or plain
