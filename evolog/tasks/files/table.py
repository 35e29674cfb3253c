"""Rows from a grid of cells, whose header may stand below a title and empty lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from evolog.errors import BadInput
from evolog.tasks.files.columns import Columns, column_key, quoted
from evolog.tasks.files.limits import MAX_COLUMNS, check_limit
from evolog.tasks.files.values import is_blank, is_prose

Line = tuple[int, Sequence[object]]
"""A line's number as an editor shows it, and its cells."""

_HEAD_LINES = 30


class _Signs(NamedTuple):
    """What suggests that a line is the header, the strongest sign first."""

    names_both: bool
    names_prompt: bool
    has_columns: bool


def header_rank(lines: Iterable[Line], columns: Columns) -> tuple[_Signs, int]:
    """How convincing and how high a table's header is, to choose among separators or sheets."""
    head = list(islice(_filled(islice(lines, 1000)), _HEAD_LINES))
    number, cells = _header(head, columns) or (0, [])
    return _signs(cells, columns), -number


def table_rows(lines: Iterable[Line], columns: Columns) -> Iterator[tuple[int, object]]:
    lines = _filled(lines)
    head = list(islice(lines, _HEAD_LINES))
    if not (found := _header(head, columns)):
        return
    start, header = found
    check_limit(len(header), MAX_COLUMNS, "columns")
    below = head[head.index(found) + 1 :]
    if _is_data(header, [cells for _, cells in below if cells != header], columns):
        raise BadInput(
            f"It has no header row: row {start} looks like a task. Add a first row that names the "
            "columns, such as question,answer or, with options, question,A,B,C,D,answer."
        )
    names = [
        f"column {place}" if is_blank(cell) else str(cell).strip()
        for place, cell in enumerate(header, 1)
    ]
    if repeated := quoted(name for name, count in Counter(names).items() if count > 1):
        raise BadInput(f"The header in row {start} repeats {repeated}. Rename one.")
    empty = {name: "" for name, cell in zip(names, header, strict=True) if not is_blank(cell)}
    for number, cells in chain(below, lines):
        if cells == header:  # Files joined end to end repeat it.
            continue
        if not all(map(is_blank, cells[len(names) :])):
            cause = f"There are more cells than the {len(names)} of the header, {quoted(names)}"
            yield number, BadInput(f"{cause}. A cell that holds the separator needs quotes")
            continue
        pairs = zip(names, cells, strict=False)
        yield number, empty | {name: c for name, c in pairs if name in empty or not is_blank(c)}


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not all(map(is_blank, line[1])))


def _header(head: Sequence[Line], columns: Columns) -> Line | None:
    def likelihood(line: Line) -> tuple[bool, ...]:
        both, prompt, has_columns = _signs(line[1], columns)
        # One usual name among other cells proves little: "question" may be a row's label.
        return both, prompt and not has_columns, has_columns

    return max(head, key=likelihood, default=None)


def _signs(cells: Sequence[object], columns: Columns) -> _Signs:
    keys = {column_key(str(cell)) for cell in cells[:MAX_COLUMNS] if not is_blank(cell)}
    prompt = not keys.isdisjoint(columns.keys_for("prompt"))
    return _Signs(prompt and not keys.isdisjoint(columns.keys_for("answer")), prompt, len(keys) > 1)


def _is_data(line: Sequence[object], below: Sequence[Sequence[object]], columns: Columns) -> bool:
    """Whether the would-be header has more signs of a task than known names."""
    keys = {column_key(str(cell)) for cell in line}
    known = sum(not keys.isdisjoint(columns.keys_for(part)) for part in ("prompt", "answer"))
    recurs = any(a == b != "" for cells in below for a, b in zip(line, cells, strict=False))
    has_number = any(re.fullmatch(r"-?[\d.]+", str(cell)) for cell in line)
    return known < 2 and recurs + has_number + any(map(is_prose, line)) > known
