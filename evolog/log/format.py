"""The facts of the log's format that readers and the writer share."""

import hashlib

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
