"""Events as they were logged, picked out by type or candidate, and followed as they come."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson
from pydantic import JsonValue

from evolog.errors import BadInput
from evolog.events import EVENT_TYPES
from evolog.events.base import Frozen
from evolog.events.effects import episodes_prefix
from evolog.log.format import EFFECTS, IS_MILESTONE, is_locked
from evolog.log.reader import Log

_PAGE = 1000
_POLL_S = 0.25
_MILESTONES = f"events INDEXED BY milestones WHERE {IS_MILESTONE} AND"
_NAMING_CANDIDATE = f"""events WHERE seq IN (
    SELECT seq FROM {_MILESTONES} seq > ?1 AND instr(body, ?4)
    UNION ALL SELECT seq FROM events WHERE key > ?5 AND key < ?5 || char(1114111)
    UNION ALL SELECT seq FROM events
        WHERE type = 'call_started' AND json_extract(body, '$.candidate_id') = ?4) AND"""


class Logged(Frozen):
    seq: int
    time_ms: int
    type: str
    body: dict[str, JsonValue]


@dataclass(frozen=True)
class Feed:
    """It opens the log anew for each page, so a slow reader never holds up a writer's close."""

    path: Path
    at: int | None
    types: Sequence[str] = ()
    candidate_id: str | None = None
    """Keep only the events that name this candidate."""

    def __post_init__(self) -> None:
        for name in self.types:
            if name not in EVENT_TYPES:
                known = ", ".join(sorted(EVENT_TYPES))
                raise BadInput(f"There is no event type {name!r}. Choose from {known}.")

    def read(self, after: int, last: int | None, *, follow: bool) -> Iterator[Logged]:
        """With `follow`, this ends once nothing is writing to the log."""
        while True:
            more = follow and self.at is None and is_locked(self.path.parent)
            with Log(self.path, self.at) as log:
                end = log.last_seq()
                seqs = self._matches(log, after, end, last)
            for start in range(0, len(seqs), _PAGE):
                yield from self._page(seqs[start : start + _PAGE])
            if not more:
                return
            after, last = max(after, end), None
            time.sleep(_POLL_S)

    def _matches(self, log: Log, after: int, end: int, last: int | None) -> list[int]:
        parameters: list[object] = [min(after, end), end, end if last is None else min(last, end)]
        if self.candidate_id:
            source = _NAMING_CANDIDATE
            parameters += [self.candidate_id, episodes_prefix(self.candidate_id)]
        elif self.types and not any(effect.type_name in self.types for effect in EFFECTS):
            source = _MILESTONES
        else:
            source = "events WHERE"
        names = ", ".join(f"'{name}'" for name in self.types)
        wanted = f"AND +type IN ({names})" if names else ""
        query = (
            f"SELECT seq FROM {source} seq > ?1 AND seq <= ?2 {wanted} ORDER BY seq DESC LIMIT ?3"
        )
        return [seq for (seq,) in log.rows(query, *parameters)][::-1]

    def _page(self, seqs: list[int]) -> list[Logged]:
        query = "SELECT seq, time_ms, type, body FROM events WHERE seq IN ({}) ORDER BY seq"
        with Log(self.path) as log:
            return [
                Logged(seq=seq, time_ms=time_ms, type=name, body=orjson.loads(body))
                for seq, time_ms, name, body in log.rows(query.format(",".join(map(str, seqs))))
            ]
