"""A source's rows as plain values, whatever its format, within the limits."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import orjson
from pydantic import JsonValue

from evolog.errors import BadInput
from evolog.tasks.files.columns import Columns
from evolog.tasks.files.limits import MAX_BYTES, MAX_ROWS, check_bytes, check_limit, check_values
from evolog.tasks.files.values import Row, is_blank, plain
from evolog.text import well_formed

Source = str | os.PathLike[str] | Iterable[Mapping[str, object]]

# Each reader is imported when it is first used.
_READERS = {
    ".jsonl": "json_rows:json_rows",
    ".ndjson": "json_rows:json_rows",
    ".json": "json_rows:json_rows",
    ".csv": "csv_rows:csv_rows",
    ".tsv": "csv_rows:csv_rows",
    ".xlsx": "xlsx_rows:xlsx_rows",
    ".parquet": "parquet_rows:parquet_rows",
}


@dataclass(frozen=True)
class Records:
    name: str
    """The file's name without its folder, or "records"."""
    rows: list[Row]


def read_records(source: Source, columns: Columns) -> Records:
    """The rows of a file, a DataFrame or an iterable of dicts, without the empty ones."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = well_formed(path.name) if path else "records"
    with blaming(name):
        return Records(name, _plain_rows(_file_rows(path, columns) if path else _given(source)))


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the source's name in front of any complaint about it."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _given(source: object) -> Iterable[tuple[int, object]]:
    if hasattr(source, "iter_rows"):  # Polars
        source = source.iter_rows(named=True)
    elif hasattr(source, "itertuples") and hasattr(source, "to_dict"):  # pandas
        source = source.to_dict("records")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise BadInput(
            f"Tasks cannot be read from a {type(source).__name__}. Give a path, a DataFrame "
            'or an iterable of dicts, such as one split of a dataset: dataset["train"].'
        )
    return enumerate(source, 1)


def _file_rows(path: Path, columns: Columns) -> Iterable[tuple[int, object]]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        with path.expanduser().open("rb") as file:
            if suffix not in _READERS:
                raise BadInput(
                    f"Its name does not tell its format. Save it as one of {', '.join(_READERS)}."
                )
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = stream.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"It is a damaged gzip file ({error}). Compress it again.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path} ({error.strerror}). Check the path.") from None
    check_bytes(len(data))
    reader = resolve_name(f"{__package__}.{_READERS[suffix]}")
    rows: Iterable[tuple[int, object]] = reader(data, columns)
    return rows


def _plain_rows(numbered: Iterable[tuple[int, object]]) -> list[Row]:
    rows: list[Row] = []
    values = size = 0
    for count, (number, record) in enumerate(numbered, 1):
        if not isinstance(record, Mapping):
            raise BadInput(
                f"Row {number} is not an object with named fields. "
                'Write each task as {"prompt": ..., "answer": ...}.'
            )
        cells: dict[str, JsonValue] = {}
        for column, value in record.items():
            try:
                cells[well_formed(str(column))] = plain(value)
            except ValueError as error:
                raise BadInput(
                    f"Row {number}, column {str(column)[:40]!r}, {error}. "
                    "Change the cell or drop the column."
                ) from None
        values += len(cells)
        size += len(orjson.dumps(cells))
        check_limit(count, MAX_ROWS, "rows")
        check_values(values)
        check_bytes(size)
        if not all(map(is_blank, cells.values())):
            rows.append((number, cells))
    if not rows:
        raise BadInput("It holds no tasks. Add rows that have a prompt and an answer.")
    return rows
