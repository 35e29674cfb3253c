"""The log beside the `eventsourcing` library: durable appends, and rebuilding state from them.

Both store 1 KB of distinct text with each event, and commit a hundred events at a time. Bare
SQLite on the log's own tables, with its rows made beforehand, shows the most that they allow.
"""

import secrets
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from evolog.events.effects import CallAnswered, CallFailed, CallStarted, Usage
from evolog.log.format import text_hash
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.projections.spend import Spend

EVENTS = 50_000
BATCH = 100


class Ledger(Aggregate):
    def __init__(self):
        self.tokens = 0

    @event("Called")
    def call(self, key, text, tokens):
        self.tokens += tokens


def theirs(path, texts):
    application = Application(
        env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
    )
    ledger, began = Ledger(), time.perf_counter()
    for number, text in enumerate(texts):
        ledger.call(f"c:{number}", text, 10)
        if number % BATCH == BATCH - 1:
            application.save(ledger)
    written = time.perf_counter()
    assert application.repository.get(ledger.id).tokens == 10 * EVENTS
    return written - began, time.perf_counter() - written


def ours(path, texts):
    """Each event refers to a new text, as a call's do.

    No snapshot is saved, so the projection is folded from the first event.
    """
    with closing(LogWriter(path)) as writer:
        began = time.perf_counter()
        for number, text in enumerate(texts):
            key, ref = f"c:{number // 2}", writer.store(text)
            if number % 2:
                writer.append(
                    CallAnswered(key=key, text=ref, usage=Usage(input_tokens=10, output_tokens=10))
                )
            else:
                writer.append(
                    CallStarted(
                        key=key,
                        role="solver",
                        phase="search",
                        model="m",
                        messages=(("user", ref),),
                        options=ref,
                    )
                )
            if number % BATCH == BATCH - 1:
                writer.commit_now()
        written = time.perf_counter()
        with Log(path) as log:
            assert Spend.of(log).total().input_tokens == 5 * EVENTS
        return written - began, time.perf_counter() - written


def ours_inline(path, texts):
    """Each event holds its own kilobyte, as the other library's do."""
    with closing(LogWriter(path)) as writer:
        began = time.perf_counter()
        for number, text in enumerate(texts):
            writer.append(CallFailed(key=f"c:{number}", error=text, maybe_billed=False))
            if number % BATCH == BATCH - 1:
                writer.commit_now()
        return (time.perf_counter() - began,)


def bare(path, texts):
    LogWriter(path).close()
    rows = [(text_hash(text), text) for text in texts]
    events = [(f"c:{n}" if n % 2 else None, ref * 4) for n, (ref, _) in enumerate(rows)]
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA cache_size = -8000; "
            "PRAGMA wal_autocheckpoint = 10000"
        )
        began = time.perf_counter()
        for start in range(0, EVENTS, BATCH):
            with db:
                db.executemany("INSERT INTO texts VALUES (?, ?)", rows[start : start + BATCH])
                db.executemany(
                    "INSERT INTO events VALUES (NULL, 0, 'call_answered', 1, ?, ?, zeroblob(16))",
                    events[start : start + BATCH],
                )
        return (time.perf_counter() - began,)


def measure():
    texts = [secrets.token_hex(512) for _ in range(EVENTS)]
    times = {ours: [], theirs: [], ours_inline: [], bare: []}
    for _ in range(5):
        for store, taken in times.items():
            with tempfile.TemporaryDirectory() as scratch:
                taken.append(store(Path(scratch, "log.db"), texts))
    (append, rebuild), (their_append, their_rebuild), (inline,), (bare_append,) = (
        map(min, zip(*t, strict=True)) for t in times.values()
    )
    return {
        "1 KB events: durable appends a second": EVENTS / inline,
        "1 KB events: times faster than eventsourcing": their_append / inline,
        "1 KB texts stored by hash: durable appends a second": EVENTS / append,
        "1 KB texts stored by hash: times faster than eventsourcing": their_append / append,
        "the same for bare SQLite on the log's tables": their_append / bare_append,
        "events folded a second": EVENTS / rebuild,
        "rebuild: times faster than eventsourcing": their_rebuild / rebuild,
    }
