"""Rows from JSON and JSON Lines, whichever the file turns out to hold. Numbers stay as typed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from pydantic import JsonValue

from evolog.errors import BadInput
from evolog.tasks.files.columns import Columns, column_key, quoted
from evolog.tasks.files.text import decode
from evolog.tasks.files.values import TOO_DEEP, Numeral, plain

_DECODER = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral)
_CONTENT = re.compile(r"[^\s\ufeff]")  # Files joined end to end keep their byte-order marks.


def json_rows(data: bytes, columns: Columns) -> Iterator[tuple[int, object]]:
    """Rows by line number or, where one list holds them all, by position."""
    documents = _documents(decode(data, columns.encoding))
    first = list(islice(documents, 2))
    if len(first) == 1 and (rows := _list_of_rows(first[0][1], columns)) is not None:
        return enumerate(rows, 1)
    return chain(first, documents)


def nested(cell: JsonValue) -> JsonValue:
    """A cell that should hold a list or an object, which a table can only spell as JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return plain(_DECODER.decode(cell))
    return cell


def is_chat(cell: object) -> bool:
    match cell:
        case [{"role": str(), "content": _}, *_]:
            return True
    return False


def _documents(text: str) -> Iterator[tuple[int, object]]:
    line, start, end = 1, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start = content.start()
        try:
            document, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadInput(
                f"The JSON that starts on line {line} is not valid ({error}). Correct it there."
            ) from None
        except RecursionError:
            raise BadInput(f"The JSON on line {line} {TOO_DEEP}. Flatten it.") from None
        yield line, document


def _list_of_rows(document: object, columns: Columns) -> list[object] | None:
    """The document if it is a list, or the list in a wrapper such as `{"data": [...]}`."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return None
    wanted = columns.prompt_keys()
    if prompts := [value for key, value in document.items() if column_key(key) in wanted]:
        if any(isinstance(value, list | dict) for value in prompts):
            raise BadInput(
                "It is laid out by column. Save one object for each task "
                '(in pandas, with orient="records").'
            )
        return None
    if is_chat(document.get("messages")) and not (columns.prompt_column or columns.template):
        return None
    lists = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if len(lists) > 1:
        raise BadInput(f"It holds several lists: {quoted(lists)}. Save the tasks' list alone.")
    return next(iter(lists.values()), None)
