"""Graders for short text: `exact`, `choice`, `labels` and `labels-f1`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

from evolog.events.tasks import GraderSpec, Task
from evolog.tasks.graders.answers import (
    IN_WORD,
    UNSPACED,
    after_marker,
    final_answer,
    first_line,
    is_marked,
    short_answer,
    unwrapped,
)
from evolog.tasks.graders.base import Grade, Grader, Services
from evolog.text import fenced_blocks, normalise, well_formed

_WRAPPING = " \t\n*`\"'‘’“”"
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_MATHEMATICS = re.compile(r"\$+([^$]+)\$+|\\\((.+)\\\)")

# "A" and "I" followed by a word are English, not options.
_OPTION = re.compile(r"(?<![\w'’°])(?![AI] (?!is\b|because\b|since\b)[a-z])([A-J])(?![\w'’])")
_UNSPACED_OPTION = re.compile(
    rf"(?<=[{UNSPACED}])[A-J](?!{IN_WORD})|(?<!{IN_WORD})[A-J](?=[{UNSPACED}])"
)
_OPTION_LINE = re.compile(r"^[^\w\n]*+([A-J])[^\w\n]*+$", re.MULTILINE)
_CORRECT_OPTION = re.compile(r"\bcorrect (?:option|choice) is(?=[ :*(]*+[A-J](?![\w?]))")
_LISTED_OPTION = re.compile(r"^[ *(\[]{0,4}([A-Za-z])[).:\]](?!\w)(.*)", re.MULTILINE)
_SEVERAL_OPTIONS = re.compile(
    r"\W*+(?:[Bb]oth |[Ee]ither )?[A-Z][ )*]*+(?:[,;/]|or\b|and\b)[ (*]*+"
    r"[A-Z](?![\w'’]|\.\w| [a-z=])"
)

_BEFORE_LABEL = re.compile(r"\W*+(?:\w++\W{0,2}:\W*+)?")  # As in "**Category:** ".
_SECOND_THOUGHTS = re.compile(r"\b(?:wait|actually),", re.IGNORECASE)


class ExactGrader(Grader):
    """The answer equals the reference, apart from case, spacing, quotes and a full stop.

    A reference that is a JSON object or list is compared as data.
    """

    def ballot(self, result: str) -> str | None:
        # The lines of a paragraph may be one answer, so only a box or a blank line ends it.
        result = unwrapped(result)
        stated = after_marker(result)
        paragraph = stated.partition("\n\n")[0] if stated else result
        return _bare(short_answer(result) if "\\boxed" in result else paragraph) or None

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        reply = unwrapped(result, task.answer)
        short = _quoted_block(reply) or short_answer(reply)
        readings = [result, final_answer(reply), short]
        if mathematics := _MATHEMATICS.fullmatch(short.strip("*. ")):
            readings.append("".join(mathematics.groups("")))
        return Grade(score=_bare(task.answer) in map(_bare, readings))


class ChoiceGrader(Grader):
    """The answer is the letter of the right option, or else that option's text."""

    answer_format = 'End your reply with a line of the form "Answer: <letter>".'

    def check(self, task: Task) -> None:
        if not lone_letter(task.answer):
            raise ValueError(f"the answer {task.answer[:40]!r} is not an option's letter")

    def extract(self, result: str) -> str | None:
        result = unwrapped(result)
        if not is_marked(result):
            result = _CORRECT_OPTION.sub("answer is", result)
        answer = short_answer(result)
        if letter := lone_letter(answer):
            return letter
        # A letter on a line of its own may open its explanation. Several are headings.
        opening = len(_OPTION_LINE.findall(answer)) == 1 and _OPTION_LINE.match(answer)
        if opening and not _SECOND_THOUGHTS.search(answer):
            return opening[1]
        if _SEVERAL_OPTIONS.match(answer):
            return None
        # A reply that goes through the options one by one has not chosen the first.
        listed = len(_LISTED_OPTION.findall(answer)) == 1 and _LISTED_OPTION.match(answer)
        if listed and (answer != result or listed[1].upper() <= "J"):  # Not the "Q:" of a question.
            return listed[1].upper()
        if answer != result and (stated := _OPTION.search(answer)):
            return stated[1]
        if mentioned := _OPTION.findall(result):
            return str(mentioned[-1])
        return _only(_UNSPACED_OPTION.findall(answer))

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        chosen = _spelled_out(short_answer(unwrapped(result)), task.prompt) or self.extract(result)
        return Grade(score=chosen == lone_letter(task.answer))


class LabelsF1Grader(Grader):
    """F1 of the labels named against the reference's, which `;` separates."""

    uses_labels = True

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
    inner = unwrapped(reply)
    stated = after_marker(inner)
    answer = stated or inner
    lines = [_label_key(line) for line in answer.split("\n") if line.strip()]
    is_list = all(re.match(r"(?:[-*•]|\d+\.)\s", line) for line in lines)
    if is_list or (inner != reply.strip() and not stated):
        found = []
    elif stated:
        found = list(takewhile(bool, pattern.findall(_label_key(first_line(stated)))))
    else:
        # A conclusion comes last, unless the first line, and no other, is a label alone.
        leads = _alone(lines[0], pattern) and not any(_alone(line, pattern) for line in lines[1:])
        line = lines[0 if leads and not _SECOND_THOUGHTS.search(answer) else -1]
        found = list(filter(None, pattern.findall(line)))
    found = found or pattern.findall(_label_key(answer))
    return [spelling[key] for key in dict.fromkeys(found) if key]


def set_f1(given: set[str], right: set[str]) -> float:
    return 2 * len(given & right) / (len(given) + len(right))


def lone_letter(text: str) -> str | None:
    match = re.fullmatch(r"\W*+([A-Za-z])\W*", text)
    return match[1].upper() if match else None


def _quoted_block(reply: str) -> str | None:
    """The fenced block that opens the announced answer, or an unmarked reply's only one."""
    answer = final_answer(reply)
    blocks = fenced_blocks(answer)
    is_answer = answer.startswith("```") or not is_marked(reply)
    return blocks[0][1] if is_answer and len(blocks) == 1 and "\\boxed" not in answer else None


def _spelled_out(answer: str, prompt: str) -> str | None:
    """The letter of the one option whose text the answer is."""
    if lone_letter(answer) or not (text := _bare(answer)):
        return None
    options = _LISTED_OPTION.findall(prompt)
    return _only(letter.upper() for letter, option in options if _bare(option) == text)


def _only(letters: Iterable[str]) -> str | None:
    distinct = set(letters)
    return distinct.pop() if len(distinct) == 1 else None


def _alone(line: str, labels: re.Pattern[str]) -> bool:
    """Whether a line gives one label and says nothing more."""
    if not ((label := labels.search(line)) and label[1]):
        return False
    return not line[label.end() :].strip("*.") and bool(
        _BEFORE_LABEL.fullmatch(line, 0, label.start())
    )


@lru_cache(maxsize=1024)
def _label_finder(labels: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str]]:
    """The labels by key, and a pattern that finds keys, and "" where a reason begins."""
    spelling = {_label_key(label): label for label in reversed(labels)}
    longest_first = "|".join(map(re.escape, sorted(spelling, key=lambda key: (-len(key), key))))
    label = rf"(?<!{IN_WORD})(?<!\bno[tn][ -])({longest_first or '(?!)'})(?!{IN_WORD})"
    return spelling, re.compile(rf"{label}|\b(?:because|since)\b")


def _label_key(text: str) -> str:
    return normalise(text.replace("_", " ")) or text


def _bare(text: str) -> str:
    plain = normalise(text)
    bare = plain.strip(_WRAPPING).removesuffix(".").removesuffix("。").strip(_WRAPPING) or plain
    if bare.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = json.dumps(json.loads(bare), ensure_ascii=False, sort_keys=True)
            bare = normalise(well_formed(data))
    return bare.translate(_STRAIGHT_QUOTES)
