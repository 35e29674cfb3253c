"""Rows from CSV and TSV. Every cell is text, and the separator is the one that the header uses."""

import csv
import re
from collections.abc import Iterator
from functools import partial

from evolog.errors import BadInput
from evolog.tasks.files.columns import Columns
from evolog.tasks.files.limits import MAX_CELL_CHARACTERS
from evolog.tasks.files.records import decode
from evolog.tasks.files.table import Line, header_rank, table_rows
from evolog.tasks.files.values import TOO_LONG

_SEPARATORS = ",\t;|"
_LINE = re.compile(r".+\n?|\n")
_DECLARATION = re.compile(r'"?sep=([^"\n])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)


def csv_rows(data: bytes, columns: Columns) -> Iterator[tuple[int, object]]:
    text = decode(data, columns.encoding)
    # This limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    if declared := _DECLARATION.match(text):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(
            _SEPARATORS, key=lambda mark: header_rank(_lines(text, mark, strict=False), columns)
        )
    return table_rows(_lines(text, separator), columns)


def _lines(text: str, separator: str, *, strict: bool = True) -> Iterator[Line]:
    """Each record, with the line on which it starts."""
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    number, start, end = 1, 0, 0
    while start < len(text):
        lines = (line[0] for line in _LINE.finditer(text, start) if (end := line.end()))
        reader, offset = read(lines, strict=strict), number
        try:
            for cells in reader:
                yield number, cells
                number, start = offset + reader.line_num, end
        except csv.Error as error:
            if not strict:
                return
            if "field limit" in str(error):
                raise BadInput(f"A cell in row {number} {TOO_LONG}. Shorten it.") from None
            # A stray quote within a line is harmless, and many TSV files do not quote at all.
            # Any other could swallow rows.
            line = text[start : text.find("\n", start) + 1 or None].rstrip("\n")
            cells = line.split("\t") if separator == "\t" else next(read([f"{line}\n"]))
            if len(cells) < 2 or cells[-1].endswith("\n"):
                raise BadInput(
                    f"Row {number} cannot be read ({error}). A cell that opens with a quote must "
                    'end with one, and a quote inside it is written twice: "say ""hi""".'
                ) from None
            yield number, cells
            number, start = number + 1, start + len(line) + 1
