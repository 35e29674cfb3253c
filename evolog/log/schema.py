"""The log's tables, as migrations. A released migration is never edited."""

from sqlite_utils import Database
from sqlite_utils.migrations import Migrations

from evolog.log.format import APPLICATION_ID, IS_MILESTONE
from evolog.log.views import VIEWS

migrations = Migrations("evolog")


@migrations()
def format_1(db: Database) -> None:
    db.execute(
        """CREATE TABLE events (
            seq INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, type TEXT NOT NULL,
            version INTEGER NOT NULL, key TEXT, body TEXT NOT NULL, hash BLOB NOT NULL)"""
    )
    db.execute("CREATE TABLE texts (hash TEXT NOT NULL UNIQUE, text TEXT NOT NULL)")
    db.execute("CREATE UNIQUE INDEX events_by_key ON events (key) WHERE key IS NOT NULL")
    db.execute(f"CREATE INDEX milestones ON events (seq) WHERE {IS_MILESTONE}")
    refuse = "SELECT RAISE(ABORT, 'the log is append-only')"
    for table in ("events", "texts"):
        for change in ("update", "delete"):
            db.execute(
                f"CREATE TRIGGER {table}_{change} BEFORE {change} ON {table} BEGIN {refuse}; END"
            )
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute("PRAGMA user_version = 1")


@migrations()
def format_2(db: Database) -> None:
    """The tables stay, but an earlier release could not read the events that now follow."""
    db.execute("PRAGMA user_version = 2")


def prepare(db: Database) -> None:
    """Bring a log to the current format, and restore what a reader may have dropped."""
    migrations.apply(db)
    with db.atomic():
        db.execute(
            """CREATE TABLE IF NOT EXISTS snapshots (
                name TEXT, seq INTEGER, state BLOB, PRIMARY KEY (name, seq))"""
        )
        # Both grow at or near their ends, so they cost the writer little.
        db.execute(
            """CREATE INDEX IF NOT EXISTS calls_per_episode
                ON events (seq, json_array_length(body, '$.calls'))
                WHERE type = 'episode_finished'"""
        )
        db.execute(
            """CREATE INDEX IF NOT EXISTS requests_by_candidate
                ON events (json_extract(body, '$.candidate_id')) WHERE type = 'call_started'"""
        )
        for name, query in VIEWS.items():
            db.execute(f"DROP VIEW IF EXISTS {name}")
            db.execute(f"CREATE VIEW {name} AS {query}")
