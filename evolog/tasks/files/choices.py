"""Multiple choice: options get letters, and each answer becomes its option's letter."""

import ast
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from string import ascii_uppercase as LETTERS

from pydantic import JsonValue

from evolog.errors import BadInput
from evolog.tasks.files.columns import column_key, rows_named
from evolog.tasks.files.values import as_text, plain

Question = tuple[int, list[str], str]
"""A row's number, its options and its answer."""


def options_in(cell: JsonValue) -> list[str] | None:
    """The options of a list, an object by letter or one of `label` and `text`; else None."""
    match cell:
        case list(texts) | {"label": list(), "text": list(texts)}:
            return list(map(as_text, texts))
        case dict() if sorted(map(str.upper, cell)) == list(LETTERS[: len(cell)]):
            return [as_text(cell[letter]) for letter in sorted(cell, key=str.upper)]
        case str() if cell.startswith("["):  # pandas saves a list as Python spells it.
            unreadable = suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
            with unreadable, warnings.catch_warnings(action="ignore"):
                # NumPy leaves out the commas, and Python would take that for one long option.
                if len(spelled := ast.literal_eval(cell)) > 1:
                    return options_in(plain(spelled))
    return None


def options_across(cells: Mapping[str, JsonValue]) -> list[str]:
    """The options that have a column each: A, B and so on, or option_a or choice_a."""
    by_letter = {
        column_key(name).removeprefix("option").removeprefix("choice").upper(): cell
        for name, cell in cells.items()
    }
    options = [as_text(by_letter[letter]) for letter in takewhile(by_letter.__contains__, LETTERS)]
    while options and not options[-1]:
        options.pop()
    return options


def lettered(number: int, options: Sequence[str]) -> str:
    if len(options) > len(LETTERS):
        raise BadInput(
            f"Row {number} has more options than the {len(LETTERS)} letters. "
            "Rename the column and put it in the prompt with --template."
        )
    return "\n".join(f"{LETTERS[index]}. {option}" for index, option in enumerate(options))


def answer_letters(questions: Sequence[Question]) -> dict[int, str]:
    """The right letter by row. All rows must name their option in the same way."""
    readings = [
        [_letters(answer, names(options)) for _, options, answer in questions]
        for names in (
            lambda options: LETTERS[: len(options)],
            lambda options: options,
            lambda options: range(len(options)),
            lambda options: range(1, len(options) + 1),
        )
    ]
    numbers = [number for number, _, _ in questions]
    by_letter, by_text, from_zero, from_one = map(all, readings)
    if from_zero and from_one and not (by_letter or by_text):
        raise BadInput(
            "The answers could count the options from 0 or from 1. Give each as a letter."
        )
    best = max(readings, key=lambda letters: sum(map(bool, letters)))
    if unmatched := [number for number, letter in zip(numbers, best, strict=True) if not letter]:
        raise BadInput(
            f"The answer names none of the options in {rows_named(unmatched)}. "
            "Give every answer as a letter, or every answer as its option's text."
        )
    return dict(zip(numbers, best, strict=True))


def _letters(answer: str, names: Sequence[object]) -> str:
    """The letter of the option, or letters of the options, that an answer names; else ""."""
    exact = [str(name) for name in names]
    for spelled, known in ((answer, exact), (answer.casefold(), [n.casefold() for n in exact])):
        for parts in ([spelled], spelled.split("; "), [spelled.strip("().")]):
            if all(part in known for part in parts):
                return "; ".join(LETTERS[known.index(part)] for part in parts)
    return ""
