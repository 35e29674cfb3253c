"""Rows as tasks, with ids that depend on content alone. Faults are reported by row number."""

import gc
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evolog.canonical import digest
from evolog.errors import BadInput
from evolog.events.tasks import Task
from evolog.tasks.files.choices import answer_letters, lettered, options_across
from evolog.tasks.files.columns import (
    Columns,
    column_key,
    listed,
    quoted,
    rows_named,
)
from evolog.tasks.files.flat_chats import flattened
from evolog.tasks.files.layout import Draft, Layout
from evolog.tasks.files.records import Records, blaming
from evolog.tasks.graders.suggest import QUANTITY, are_labels, are_mathematics, names_an_option
from evolog.tasks.graders.text import lone_letter
from evolog.text import normalise

logger = logging.getLogger("evolog")

# A task can seldom be solved without such a column, so hiding one deserves a word.
_LIKELY_NEEDED = re.compile(r"context|passage|input|(?:choice|option)(?:s|\d)")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d\d?")
_UNCLEAR_MARK = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPREADSHEET_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some again and again doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def to_tasks(records: Records, columns: Columns, *, answers_required: bool = True) -> list[Task]:
    """One task for each row, in order."""
    with blaming(records.name):
        records = flattened(records, columns)
        layout = Layout.find(records, columns, answers_required)
        drafts = [layout.draft(number, cells) for number, cells in records.rows]
        _refuse_empty("prompt", [draft.number for draft in drafts if not draft.prompt])
        if answers_required:
            _refuse_empty("answer", [draft.number for draft in drafts if not draft.answer])
        _offer_option_columns(drafts)
        _letter_answers(drafts)
        if "id" in layout.parts:
            _check_ids(drafts)
        else:
            _derive_ids(drafts)
    checks = [_conflicts, _hidden_context]
    if not are_mathematics([draft.answer for draft in drafts]):
        checks += [_strays, _unclear_marks]
    if answers_required:  # Otherwise a judge or the user's own grader reads them.
        checks.append(_alternatives)
    for doubt in filter(None, [check(drafts) for check in checks]):
        logger.warning("%s: %s", records.name, doubt)
    return [draft.task() for draft in drafts]


def _refuse_empty(part: str, numbers: Sequence[int]) -> None:
    if numbers:
        raise BadInput(
            f"The {part} is empty in {rows_named(numbers)}. Fill it in or delete the row."
        )


def _offer_option_columns(drafts: Sequence[Draft]) -> None:
    """Show the columns A, B and so on, if the answers are letters that the prompts do not offer."""
    if drafts[0].options or len(options_across(drafts[0].reference)) < 2:
        return
    blind = [d for d in drafts if lone_letter(d.answer) and not names_an_option(d.answer, d.prompt)]
    for draft in drafts if len(blind) > len(drafts) / 2 else ():
        draft.options = options_across(draft.reference)
        draft.prompt += f"\n\n{lettered(draft.number, draft.options)}"


def _letter_answers(drafts: Sequence[Draft]) -> None:
    if questions := [(d.number, d.options, d.answer) for d in drafts if d.options and d.answer]:
        letters = answer_letters(questions)
        for draft in drafts:
            draft.answer = letters.get(draft.number, draft.answer)


def _check_ids(drafts: Sequence[Draft]) -> None:
    _refuse_empty("id", [draft.number for draft in drafts if not draft.id])
    for same in _repeats(drafts, [draft.id for draft in drafts]):
        raise BadInput(
            f"The id {same[0].id[:40]!r} is in {rows_named([draft.number for draft in same])}. "
            "Make the ids unique, or choose another column with --id-column."
        )


def _derive_ids(drafts: Sequence[Draft]) -> None:
    """Ids that survive reordering: repeats of a prompt are numbered by their other content."""
    for draft in drafts:
        draft.id = digest(draft.prompt, 12)
    for same in _repeats(drafts, [draft.id for draft in drafts]):
        same.sort(key=lambda draft: (draft.answer, draft.group, digest(draft.task())))
        for count, draft in enumerate(same[1:], 2):
            draft.id += f"-{count}"


def _conflicts(drafts: Sequence[Draft]) -> str | None:
    conflicts = listed(
        f"({rows_named([draft.number for draft in same])})"
        for same in _repeats(drafts, [normalise(draft.prompt) for draft in drafts])
        if len({normalise(draft.answer) for draft in same if draft.answer}) > 1
    )
    return conflicts and (
        f"The same prompt has different answers {conflicts}. "
        "No agent can get them all right, so correct or delete those rows."
    )


def _strays(drafts: Sequence[Draft]) -> str | None:
    """A few answers such as "n/a" among numbers would quietly change the suggested grader."""
    answered = [draft for draft in drafts if draft.answer]
    strays = [draft.number for draft in answered if not QUANTITY.fullmatch(draft.answer)]
    if 0 < len(strays) <= len(answered) / 4:
        return f"Most answers are plain numbers, but not in {rows_named(strays)}. Check there."
    if errors := [draft.number for draft in answered if draft.answer in _SPREADSHEET_ERRORS]:
        return f"The answer is a spreadsheet's error in {rows_named(errors)}. Check there."
    return None


def _unclear_marks(drafts: Sequence[Draft]) -> str | None:
    """Where one answer is 12,5, 1,250 and 1.250 may not mean what they do in English."""
    unclear = [draft.number for draft in drafts if _UNCLEAR_MARK.fullmatch(draft.answer)]
    if unclear and any(_DECIMAL_COMMA.fullmatch(draft.answer) for draft in drafts):
        return (
            f"Some answers have a decimal comma, but in {rows_named(unclear)} a comma is read as "
            "thousands and a point as decimal. Write those as in 1250 or 1.25."
        )
    return None


def _alternatives(drafts: Sequence[Draft]) -> str | None:
    """A list may hold all that must be said, as labels do, or several ways to say one thing."""
    lists = [draft.number for draft in drafts if draft.lists_answers and not draft.options]
    answers = [draft.answer for draft in drafts]
    if not lists or are_labels(answers) or answers[0].startswith("assert "):
        return None
    return (
        f"A reply must give all the answers that are listed in {rows_named(lists)}. "
        'If any one will do, write them as in "NYC|New York" and use --grader drop.'
    )


def _hidden_context(drafts: Sequence[Draft]) -> str | None:
    needed = quoted(n for n in drafts[0].reference if _LIKELY_NEEDED.fullmatch(column_key(n)))
    return needed and f"Programs will not see {needed}. If they should, use --template."


def _repeats(drafts: Sequence[Draft], keys: Sequence[str]) -> list[list[Draft]]:
    """The sets of drafts that share a key."""
    by_key = defaultdict(list)
    for key, draft in zip(keys, drafts, strict=True):
        by_key[key].append(draft)
    return [same for same in by_key.values() if len(same) > 1]
