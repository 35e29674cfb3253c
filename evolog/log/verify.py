"""Checking that a log holds exactly what was written to it."""

from dataclasses import dataclass

from evolog.errors import EvologError
from evolog.log.format import GENESIS, event_hash, text_hash
from evolog.log.reader import Log


@dataclass(frozen=True)
class Verified:
    events: int
    texts: int
    head: str
    """The last hash of the chain. Whoever keeps it can also tell if the end is cut off."""


def verify(log: Log) -> Verified:
    """Check the file, the hashes, and what each event refers to. Raise at the first fault."""
    if missing := log.missing_part():
        raise EvologError(missing)
    if (result := next(log.rows("PRAGMA integrity_check(1)"))[0]) != "ok":
        raise _changed(log, result)
    verified = verify_chain(log)
    texts = {ref for (ref,) in log.rows("SELECT hash FROM texts")}
    query = "SELECT seq, key, type, version, body FROM events WHERE seq <= ?"
    for seq, key, *stored in log.rows(query, verified.events):
        event = log.decode(*stored)
        if key != event.lookup_key:
            raise _changed(log, f"event {seq} is filed under the wrong key")
        if not texts.issuperset(filter(None, event.text_refs)):
            raise _changed(log, f"a text of event {seq} is missing")
    return verified


def verify_chain(log: Log) -> Verified:
    """Check only the hashes of events and texts, which is quick enough for every resume."""
    events, texts, previous = 0, 0, GENESIS
    query = "SELECT seq, time_ms, type, version, body, hash FROM events WHERE seq <= ?"
    for seq, time_ms, type_name, version, body, recorded in log.rows(query, log.at):
        events += 1
        if seq != events:
            raise _changed(log, f"event {events} is missing")
        previous = event_hash(previous, time_ms, type_name, version, body)
        if previous != recorded:
            raise _changed(log, f"event {seq} does not match its hash")
    if not events:
        raise _changed(log, "it has no events")
    for ref, text in log.rows("SELECT hash, text FROM texts"):
        texts += 1
        if text_hash(str(text)) != ref:
            raise _changed(log, f"the text {ref} does not match its hash")
    return Verified(events, texts, previous.hex())


def _changed(log: Log, fault: str) -> EvologError:
    return EvologError(f"{log.path} has been changed: {fault}. Restore it from a copy.")
