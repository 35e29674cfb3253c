"""Appending to a log. Commits are grouped, durable, in order and off the event loop."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from sqlite_utils import Database

from evolog.errors import EvologError, Paused
from evolog.events import Event
from evolog.log import schema
from evolog.log.format import GENESIS, MORE_IN_WAL, event_hash, text_hash
from evolog.log.reader import Log

MOUNTS = Path("/proc/self/mounts")
_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "9p", "afs", "fuse.")
_RECENT_TEXTS = 20_000
_ROWS_PER_CHECKPOINT = 20_000
_ROWS_PER_COMMIT = 5
"""What a commit costs beside its rows, in pages rewritten."""


@dataclass
class _Batch:
    events: list[tuple[int, int, str, int, str | None, str, bytearray]] = field(
        default_factory=list
    )
    texts: list[tuple[str, str]] = field(default_factory=list)
    snapshots: list[tuple[str, int, bytes]] = field(default_factory=list)


class LogWriter:
    """The one connection that writes to a log. Its owner holds the run's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._writing():
            self._db = Database(
                sqlite3.connect(path, timeout=30, check_same_thread=False), execute_plugins=False
            )
            # A write-ahead log needs shared memory, which a network file system cannot give.
            self._uses_wal = not _is_on_network(path)
            self._db.execute(f"PRAGMA journal_mode = {'WAL' if self._uses_wal else 'DELETE'}")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA cache_size = -8000")
            self._db.execute("PRAGMA wal_autocheckpoint = 0")
            schema.prepare(self._db)
            self._checkpoint()
        last = self._db.execute("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").fetchone()
        self.seq: int = last[0] if last else 0
        self._hash: bytes = last[1] if last else GENESIS
        self._committed_seq = self.seq
        self._batch = _Batch()
        self._recent: set[str] = set()
        self._thread = ThreadPoolExecutor(1, "evolog-log")
        self._commit: asyncio.Future[None] | None = None
        self._failure: Paused | None = None

    def store(self, text: str) -> str:
        """Keep a text once, and return the hash by which events refer to it."""
        ref = text_hash(text)
        if ref not in self._recent:
            if len(self._recent) >= _RECENT_TEXTS:
                self._recent.clear()
            self._recent.add(ref)
            self._batch.texts.append((ref, text))
        return ref

    def append(self, event: Event, time_ms: int | None = None) -> None:
        """Queue an event. Those appended with no await between them commit together."""
        body = event.__pydantic_serializer__.to_json(event, exclude_none=True).decode()
        time_ms = time_ms or time.time_ns() // 10**6
        name, version = event.type_name, event.version
        self.seq += 1
        self._hash = event_hash(self._hash, time_ms, name, version, body)
        link = bytearray(self._hash)  # For bytes, sqlite3 first looks for an adapter.
        self._batch.events.append((self.seq, time_ms, name, version, event.lookup_key, body, link))

    def save_snapshot(self, name: str, state: bytes) -> None:
        """Keep the state of a projection that has folded every event so far."""
        self._batch.snapshots.append((name, self.seq, state))

    async def commit(self) -> None:
        """Return once everything appended so far is on disk."""
        wanted = self.seq
        while self._committed_seq < wanted:
            if self._commit is None or self._commit.done():
                self._commit = asyncio.ensure_future(self._commit_batch())
            await asyncio.shield(self._commit)

    def commit_now(self) -> None:
        """The same, for a caller that never awaits `commit`."""
        self._write(self._take_batch())

    def close(self) -> None:
        """Commit what is left, and fold the write-ahead file in so that the log is one file."""
        self._thread.shutdown()
        try:
            self.commit_now()
            self._db.execute("PRAGMA busy_timeout = 1000")
            # A reader may hold the file open. The write-ahead file then stays, but empty.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._db.disable_wal()
        finally:
            self._db.close()

    async def _commit_batch(self) -> None:
        await asyncio.get_running_loop().run_in_executor(
            self._thread, self._write, self._take_batch()
        )

    def _take_batch(self) -> _Batch:
        batch, self._batch = self._batch, _Batch()
        return batch

    def _write(self, batch: _Batch) -> None:
        # After a lost batch, later ones would leave a gap in the chain.
        if self._failure:
            raise self._failure
        with self._writing(), self._db.atomic():
            self._insert("INSERT OR IGNORE INTO texts", batch.texts)
            self._insert("INSERT INTO events", batch.events)
            self._insert("INSERT OR REPLACE INTO snapshots", batch.snapshots)
        if batch.events:
            self._committed_seq = batch.events[-1][0]
        self._rows_in_wal += _ROWS_PER_COMMIT + len(batch.events) + len(batch.texts)
        if self._rows_in_wal > _ROWS_PER_CHECKPOINT:
            with self._writing():
                self._checkpoint()

    def _checkpoint(self) -> None:
        """Copy the write-ahead file into the main one, with a mark that only the former clears."""
        self._rows_in_wal = 0
        if self._uses_wal:
            with self._db.atomic():
                self._db.execute("REPLACE INTO snapshots VALUES (?, 0, '')", [MORE_IN_WAL])
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        with self._db.atomic():
            self._db.execute("DELETE FROM snapshots WHERE name = ?", [MORE_IN_WAL])

    def _insert(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        # One statement for many rows: sqlite3 gives up the GIL at every step of executemany,
        # and a busy event loop then makes this thread wait for it once a row.
        for start in range(0, len(rows), 500):
            chunk = rows[start : start + 500]
            places = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            self._db.conn.execute(f"{statement} VALUES {places}", list(chain.from_iterable(chunk)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            advice = "Free some space, or copy the run to a writable local disk."
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                advice = "Close the other program that has it open."
            self._failure = Paused("disk", f"{self.path} could not be written: {error}. {advice}")
            raise self._failure from error


def _is_on_network(path: Path) -> bool:
    """Whether the file system is a network's. False where the system does not say."""
    place, kind, deepest = path.resolve(), "", -1
    for line in MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else ():
        _, point, listed, *_ = line.split(" ")
        mount = Path(point.replace("\\040", " "))
        if place.is_relative_to(mount) and len(mount.parts) >= deepest:
            kind, deepest = listed, len(mount.parts)
    return kind.startswith(_NETWORK)


def back_up(log: Log, target: Path) -> None:
    """Copy all that is committed, the write-ahead file's part included. A live run goes on."""
    try:
        log.connection.execute("VACUUM INTO CAST(? AS TEXT)", [os.fsencode(target.resolve())])
        with closing(sqlite3.connect(target)) as connection:
            # Its commit also puts the whole file on disk, which VACUUM INTO may not.
            schema.prepare(Database(connection, execute_plugins=False))
    except sqlite3.Error as error:
        raise EvologError(
            f"{log.path} cannot be copied: {error}. Free some space, or check the log with "
            "`evolog verify`."
        ) from error
