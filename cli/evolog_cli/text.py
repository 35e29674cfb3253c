"""Printing. Whatever a model or a file said stays text: it cannot steer the terminal."""

import unicodedata
from collections.abc import Sequence
from textwrap import indent

import click

from evolog.text import CONTROLS, clip
from evolog.text import safe as safe

_LABEL_WIDTH = 10


def say(*lines: str, err: bool = False) -> None:
    click.echo(safe("\n".join(lines)), err=err)


def say_json(value: object) -> None:
    from evolog.canonical import canonical_json

    text = canonical_json(value, indent=True).decode()
    click.echo(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text), nl=False)


def table(
    header: Sequence[str], rows: Sequence[Sequence[object]], left: Sequence[int] = (0,)
) -> str:
    """Columns that are aligned to the right, but for those at the `left` positions."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(header))]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - _width(cell))
        return cell + gap if column in left else gap + cell

    return "\n".join("  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells)


def field(label: str, text: str, limit: int | None = None) -> str:
    """A text beside its label. All its lines are indented, so none can pass for a label."""
    shown = safe(clip(text, limit) if limit else text)
    return f"  {label:<{_LABEL_WIDTH}} {indent(shown, ' ' * (_LABEL_WIDTH + 3)).strip()}"


def one_line(text: str, limit: int = 70) -> str:
    line = safe(" ".join(text.split()))
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
