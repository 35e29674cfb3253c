"""Conversations as rows: the last turn, if the assistant's, is the answer and is never shown."""

from typing import NamedTuple

from pydantic import JsonValue

from evolog.errors import BadInput
from evolog.tasks.files.columns import USUAL_NAMES, Columns, column_key
from evolog.tasks.files.json_rows import is_chat, nested
from evolog.tasks.files.records import Records

_INSTRUCTING = ("system", "developer")


class _Turn(NamedTuple):
    role: str
    text: str


def flattened(records: Records, columns: Columns) -> Records:
    """The rows with a prompt and an answer for their `messages`, unless they need none."""
    first = records.rows[0][1]
    column = next((name for name in first if column_key(name) == "messages"), None)
    if not column or columns.prompt_column or columns.template:
        return records
    keys = set(map(column_key, first))
    has_answer = columns.answer_column or keys.intersection(USUAL_NAMES["answer"].split())
    if (has_answer and keys & columns.prompt_keys()) or not is_chat(nested(first[column])):
        return records
    return Records(records.name, [(n, _row(n, cells, column)) for n, cells in records.rows])


def _row(number: int, cells: dict[str, JsonValue], column: str) -> dict[str, JsonValue]:
    try:
        turns = _turns(nested(cells.get(column)))
    except ValueError as error:
        raise BadInput(f"Row {number} {error}. Correct it or delete the row.") from None
    row = {name: cell for name, cell in cells.items() if column_key(name) != "prompt"}
    del row[column]
    if turns[-1].role == "assistant":
        answer = turns.pop().text
        if "answer" not in map(column_key, row):
            row["answer"] = answer
    return row | {"prompt": _prompt(turns)}


def _prompt(turns: list[_Turn]) -> str:
    """The turns in order. Speakers are named only where there has been an exchange."""
    spoken = [turn.role for turn in turns if turn.role not in _INSTRUCTING]
    if spoken == ["user"]:
        return "\n\n".join(turn.text for turn in turns if turn.text)
    return "\n\n".join(f"{role.capitalize()}: {text}" for role, text in turns if spoken)


def _turns(messages: JsonValue) -> list[_Turn]:
    if not (isinstance(messages, list) and messages):
        raise ValueError("has no list of messages")
    return list(map(_turn, messages))


def _turn(message: JsonValue) -> _Turn:
    match message:
        case {"tool_calls": [_, *_]} | {"function_call": dict()}:
            raise ValueError("holds a tool call, which a task cannot")
        case {"role": str(role), "content": str(text)}:
            return _Turn(role.lower(), text.strip("\n"))
        case {"role": str(role), "content": list(parts)}:
            return _Turn(role.lower(), "\n".join(map(_text, parts)))
    raise ValueError("has a message without a role and its content")


def _text(part: JsonValue) -> str:
    match part:
        case {"text": str(text)}:
            return text
    raise ValueError("holds content other than text, such as an image")
