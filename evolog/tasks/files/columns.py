"""Which column plays which part. A choice between equally likely columns is the user's."""

import re
from collections.abc import Collection, Iterable
from itertools import islice

from pydantic import Field

from evolog.errors import BadInput
from evolog.events.base import Frozen

# A part's own name, which comes first, wins over the others.
USUAL_NAMES = {
    "prompt": "prompt question input text query problem instruction message sentence utterance",
    "answer": "answer answers answerkey target label labels labeltext category class intent output "
    "expected expectedoutput expectedanswer correctanswer groundtruth solution response completion",
    "id": "id taskid",
    "group": "group",
    "choices": "choices options",
    "metadata": "metadata",
}
_LAST_RESORTS = {"answerkey"}  # Beside another answer, it may be no more than an id.
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Columns(Frozen):
    """How to read a task file whose layout is not the usual one."""

    prompt_column: str | None = Field(None, description="The column that holds the prompt.")
    answer_column: str | None = Field(None, description="The column that holds the right answer.")
    id_column: str | None = Field(None, description="The column that holds a unique task id.")
    group_column: str | None = Field(
        None, description="The column that marks related tasks, which stay in one split."
    )
    template: str | None = Field(
        None, description='Build the prompt from several columns, as in "{title}: {body}".'
    )
    sheet: str | None = Field(None, description="The workbook's sheet that holds the tasks.")
    encoding: str = Field("utf-8-sig", description="The file's text encoding, such as cp1252.")

    def placeholders(self) -> list[str]:
        return [match[1] for match in PLACEHOLDER.finditer(self.template or "") if match[1]]

    def prompt_keys(self) -> set[str]:
        """The column keys by which a header is told from a title."""
        chosen = [self.prompt_column] if self.prompt_column else self.placeholders()
        return set(map(column_key, chosen or USUAL_NAMES["prompt"].split()))


def column_key(name: str) -> str:
    """A column's name without letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]", "", name.casefold())


def named_column(name: str, names: Collection[str], option: str) -> str:
    """The column that the user named with an option."""
    if name in names:
        return name
    found = [other for other in names if column_key(other) == column_key(name)]
    if len(found) != 1:
        raise BadInput(f"There is no column {name!r} for {option}. Choose from {quoted(names)}.")
    return found[0]


def usual_column(part: str, names: Collection[str]) -> str | None:
    """The column whose name is a usual one for the part, if there is one."""
    usual = set(USUAL_NAMES[part].split())
    for keys in ({part}, usual - _LAST_RESORTS, usual):
        found = [name for name in names if column_key(name) in keys]
        if len(found) > 1:
            option = f"{part}_column" in Columns.model_fields
            advice = f"Choose one with --{part}-column." if option else "Rename all but one."
            if part == "prompt":
                advice += ' To join them, use --template "{first} {second}".'
            raise BadInput(f"Each of the columns {quoted(found)} could be the {part}. {advice}")
        if found:
            return found[0]
    return None


def quoted(names: Iterable[str]) -> str:
    """Names for a message: a few, short, and with control characters escaped."""
    return listed((repr(name[:40]) for name in names), 20)


def listed(items: Iterable[object], most: int = 10) -> str:
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def rows_named(numbers: Collection[int]) -> str:
    return f"row{'s' * (len(numbers) > 1)} {listed(numbers)}"
