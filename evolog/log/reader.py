"""Reading a log, live or closed, without ever changing it.

This uses sqlite3 directly: importing sqlite-utils would double the start-up of every query.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast
from weakref import WeakSet

import orjson
from pydantic import ValidationError

from evolog.errors import BadInput, EvologError, describe
from evolog.events import EVENT_TYPES, Event
from evolog.log.format import (
    APPLICATION_ID,
    EFFECTS,
    FORMAT_VERSION,
    IS_MILESTONE,
    LOG_NAME,
    MORE_IN_WAL,
)
from evolog.log.upgrades import Body, upgrade

E = TypeVar("E", bound=Event)
END = 2**62


class Record(NamedTuple):
    seq: int
    time_ms: int
    event: Event


class Log:
    """A read-only view of a log, as it stands or as it stood at event `at`."""

    def __init__(self, path: Path, at: int | None = None) -> None:
        self.path = path / LOG_NAME if path.is_dir() else path
        self.at = END if at is None else at
        if not self.path.is_file():
            raise BadInput(f"There is no run at {path}. Give a run's folder, or its {LOG_NAME}.")
        if sqlite3.sqlite_version_info < (3, 35):
            raise BadInput(
                f"evolog needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a newer build of Python."
            )
        self.connection = self.connect()
        self._firsts: dict[str, Body] = {}
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        try:
            self._check_format()
        except BaseException:
            self.close()
            raise

    def connect(self) -> sqlite3.Connection:
        uri = f"{self.path.resolve().as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # A query that was left half read would keep its lock, and keep a writer out.
        while self._cursors:
            self._cursors.pop().close()
        self.connection.close()

    def last_seq(self) -> int:
        row = self._one("SELECT max(seq) FROM events WHERE seq <= ?", self.at)
        return int(row[0] or 0) if row else 0

    def hash_at(self, seq: int) -> bytes:
        row = self._one("SELECT hash FROM events WHERE seq = ?", seq)
        return cast(bytes, row[0]) if row else b""

    def records(self, kinds: Sequence[type[Event]] = (), after: int = 0) -> Iterator[Record]:
        """Events in order: those of the given kinds and their subclasses, or all."""
        for seq, time_ms, *stored in self._select("seq, time_ms,", kinds, after):
            yield Record(seq, time_ms, self.decode(*stored))

    def events(self, *kinds: type[E], after: int = 0) -> Iterator[E]:
        for stored in self._select("", kinds, after):
            yield cast(E, self.decode(*stored))

    def find(self, kind: type[E], key: str) -> E | None:
        row = self._one("SELECT version, body FROM events WHERE key = ? AND seq <= ?", key, self.at)
        return cast(E, self.decode(kind.type_name, *row)) if row else None

    def scan(self, kind: type[E], prefix: str) -> Iterator[E]:
        """The recorded effects whose keys start with a prefix, in the order of their keys."""
        query = """SELECT version, body FROM events
            WHERE key >= ? AND key < ? AND +seq <= ? ORDER BY key"""
        for row in self.rows(query, prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1), self.at):
            yield cast(E, self.decode(kind.type_name, *row))

    def text(self, ref: str | None) -> str:
        if ref is None:
            return ""
        row = self._one("SELECT text FROM texts WHERE hash = ?", ref)
        if row is None:
            raise self._damaged(f"the text {ref} is missing")
        return cast(str, row[0])

    def snapshot(self, name: str) -> tuple[int, bytes] | None:
        """The newest saved state of a projection, and the last event folded into it."""
        if not self._one("SELECT 1 FROM sqlite_schema WHERE name = 'snapshots'"):
            return None
        query = "SELECT seq, state FROM snapshots WHERE name = ? AND seq <= ? ORDER BY seq DESC"
        return cast("tuple[int, bytes] | None", self._one(query, name, self.at))

    def missing_part(self) -> str | None:
        """What to tell the user if this is a copy of a killed run's main file alone."""
        wal = Path(f"{self.path}-wal")
        if not self.snapshot(MORE_IN_WAL) or (wal.exists() and wal.stat().st_size):
            return None
        return (
            f"{self.path} was copied without its {wal.name}, which holds what came after event "
            f"{self.last_seq()}. Copy the whole folder, or use `evolog export`. If the rest is "
            "lost, `evolog fork` goes on from here."
        )

    def rows(self, query: str, *parameters: object) -> Iterator[tuple[Any, ...]]:
        try:
            cursor = self.connection.execute(query, parameters)
            self._cursors.add(cursor)
            while batch := cursor.fetchmany(256):
                yield from batch
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error

    def _one(self, query: str, *parameters: object) -> tuple[Any, ...] | None:
        try:
            row: tuple[Any, ...] | None = self.connection.execute(
                f"{query} LIMIT 1", parameters
            ).fetchone()
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error
        return row

    def _select(
        self, columns: str, kinds: Sequence[type[Event]], after: int
    ) -> Iterator[tuple[Any, ...]]:
        source, wanted = "events WHERE", ""
        if kinds:
            names = [name for name, kind in EVENT_TYPES.items() if issubclass(kind, tuple(kinds))]
            wanted = "AND type IN ({})".format(", ".join(f"'{name}'" for name in names))
            if not any(issubclass(effect, tuple(kinds)) for effect in EFFECTS):
                source = f"events INDEXED BY milestones WHERE {IS_MILESTONE} AND"
        query = f"SELECT {columns} type, version, body FROM {source} seq > ? AND seq <= ?"
        return self.rows(f"{query} {wanted} ORDER BY seq", after, self.at)

    def decode(self, type_name: str, version: int, body: str) -> Event:
        """A stored event in today's form."""
        if (kind := EVENT_TYPES.get(type_name)) is None:
            raise self._damaged(f"it holds an unknown event, {type_name!r}")
        try:
            if version == kind.version:
                return cast(Event, kind.__pydantic_validator__.validate_json(body))
            return kind.model_validate(upgrade(type_name, version, orjson.loads(body), self._first))
        except (ValueError, KeyError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else repr(error)
            raise self._damaged(f"a {type_name} event is invalid: {cause}") from None

    def _first(self, type_name: str) -> Body:
        if type_name not in self._firsts:
            query = (
                f"SELECT body FROM events INDEXED BY milestones WHERE {IS_MILESTONE} AND type = ?"
            )
            if (row := self._one(query, type_name)) is None:
                return {}
            self._firsts[type_name] = orjson.loads(row[0])
        return self._firsts[type_name]

    def _check_format(self, *, recovered: bool = False) -> None:
        # Only SQLite may open the file: closing it by other means drops this process's locks.
        try:
            (application_id,) = self.connection.execute("PRAGMA application_id").fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK and not recovered:
                # A kill interrupted a commit, which only a connection that may write can undo.
                with closing(sqlite3.connect(self.path)) as rescuer, suppress(sqlite3.Error):
                    rescuer.execute("PRAGMA application_id")
                return self._check_format(recovered=True)
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise self._damaged(str(error)) from error
            application_id = None
        if application_id != APPLICATION_ID:
            raise BadInput(f"{self.path} is not an evolog log. Give the folder a search wrote.")
        (version,) = next(self.rows("PRAGMA user_version"))
        if version > FORMAT_VERSION:
            raise BadInput(
                f"{self.path} was written by a newer evolog: its format is {version}, and this "
                f"release reads up to {FORMAT_VERSION}. Upgrade evolog to open it."
            )
        return None

    def _damaged(self, cause: str) -> EvologError:
        return EvologError(f"{self.path} cannot be read: {cause}. Restore it from a copy.")
