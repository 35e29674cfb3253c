"""What a log's readers and its one writer agree on: the format, and the lock."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evolog.errors import BadInput
from evolog.events.effects import (
    CallAnswered,
    CallFailed,
    CallStarted,
    EffectRecorded,
    EpisodeFinished,
)

LOG_NAME = "log.db"
APPLICATION_ID = int.from_bytes(b"evlg")
FORMAT_VERSION = 2
GENESIS = bytes(16)
MORE_IN_WAL = "more in the write-ahead file"
"""A snapshot of this name is in the main file only while that file is not the whole log."""

EFFECTS = (CallStarted, CallAnswered, CallFailed, EffectRecorded, EpisodeFinished)
# SQLite uses a partial index only for a query that repeats its condition word for word.
IS_MILESTONE = "type NOT IN ({})".format(", ".join(f"'{kind.type_name}'" for kind in EFFECTS))


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def event_hash(previous: bytes, time_ms: int, type_name: str, version: int, body: str) -> bytes:
    """An event's link in the chain. It covers texts too, since the body holds their hashes."""
    content = f"{time_ms} {type_name} {version} {body}".encode()
    return hashlib.sha256(previous + content).digest()[:16]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, so it leaves no file, and it ends when its holder dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # A reader that asks whether the run is live holds the lock for an instant.
        for _ in range(10):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.03)
        else:
            raise BadInput(
                f"Another process is writing to {folder}. Wait for it, or pause it first."
            )
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
