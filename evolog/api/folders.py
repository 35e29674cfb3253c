"""Taking a folder for a new run. No paid work is ever replaced."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from evolog.errors import BadInput
from evolog.events.effects import CallAnswered
from evolog.log.format import LOG_NAME
from evolog.log.lock import locked
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.report.artifacts import ARTIFACTS, PAGE

_DRAFT = "log.db.new"


@contextmanager
def new_run(folder: Path) -> Iterator[None]:
    """Hold a folder for a new run. Only one that has paid for nothing is ever replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"The folder {folder} cannot be made: {error.strerror}. Give another --out."
        ) from None
    with locked(folder):
        refuse_occupied(folder)
        for name in (
            *ARTIFACTS,
            *(f"{log}{end}" for log in (LOG_NAME, _DRAFT) for end in ("", "-wal", "-shm")),
        ):
            (folder / name).unlink(missing_ok=True)
        yield


def refuse_occupied(folder: Path) -> None:
    for file in filter(Path.is_file, (folder, *folder.parents)):
        raise BadInput(f"The folder {folder} cannot be made: {file} is a file. Give another --out.")
    if (folder / LOG_NAME).exists():
        with Log(folder) as log:
            if any(e.usage is None or e.usage.tokens for e in log.events(CallAnswered)):
                raise BadInput(
                    f"{folder} already holds a run. Continue it with `evolog resume {folder}`, "
                    "or give another --out."
                )
    elif taken := [name for name in (*ARTIFACTS, PAGE) if (folder / name).exists()]:
        raise BadInput(
            f"{folder} already has a {taken[0]}, which a run would replace. Give another --out."
        )


@contextmanager
def drafting(folder: Path) -> Iterator[LogWriter]:
    """Write a new log under another name, so that it appears whole or not at all."""
    try:
        with closing(LogWriter(folder / _DRAFT)) as writer:
            yield writer
        (folder / _DRAFT).rename(folder / LOG_NAME)
    finally:
        (folder / _DRAFT).unlink(missing_ok=True)
