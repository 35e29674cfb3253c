"""The engine's hold on the log.

Resuming is replaying: while recorded decisions remain, each one that the engine makes must equal
the next of them, and every effect must be answered from the log. So a run that would go
differently stops before it pays for anything.
"""

from collections import deque
from typing import Any, TypeVar, cast

import orjson

from evolog.errors import EvologError
from evolog.events import Event
from evolog.events import decisions as d
from evolog.events.decisions import Command, Decision
from evolog.events.effects import Phase
from evolog.events.models import Role
from evolog.log.reader import Log, Record
from evolog.log.writer import LogWriter
from evolog.models.chat import Request
from evolog.projections.archive import ARCHIVE_EVENTS, Archive
from evolog.projections.calls import working_call
from evolog.projections.setup import Setup
from evolog.projections.spend import SNAPSHOT, Spend
from evolog.text import clip

E = TypeVar("E", bound=Event)
_EVENTS_PER_SNAPSHOT = 10_000
_PROPOSAL_EVENTS = (d.CandidateProposed, d.ProposalRejected)
_PROPOSAL_DETAILS = (d.CandidateProbed, d.LayerRolledBack)


class Diverged(EvologError):
    """The search logic no longer makes the decisions that the log holds."""

    def __init__(self, log: Log, record: Record, cause: str) -> None:
        super().__init__(
            f"Event {record.seq} ({record.event.type_name}) is not made as recorded: {cause}. "
            f"Nothing was spent. `evolog fork {log.path.parent} --out NEW` goes on from the "
            "recorded work."
        )
        self.seq = record.seq
        self.cause = f"at event {record.seq}, {cause}"


class Journal:
    """Without a writer it can only replay."""

    def __init__(self, setup: Setup, writer: LogWriter | None) -> None:
        self.log = log = setup.log
        self._todays_logic_from = setup.todays_logic_from
        self.spend = Spend.of(log) if writer else Spend()
        self.archive = Archive()
        self._writer = writer
        self._snapshot_seq = writer.seq if writer else 0
        self._recorded: deque[Record] = deque()
        for record in log.records(ARCHIVE_EVENTS):
            if record.seq <= setup.inherited:
                self.archive.apply(record.event)
            else:
                self._recorded.append(record)
        self.inherited_proposals = len(self.archive.proposals)

    @property
    def replaying(self) -> bool:
        return bool(self._recorded)

    @property
    def read_only(self) -> bool:
        return self._writer is None

    def find(self, kind: type[E], key: str) -> E | None:
        return self.log.find(kind, key)

    def text(self, ref: str | None) -> str:
        return self.log.text(ref)

    def store(self, text: str) -> str:
        assert self._writer
        return self._writer.store(text)

    def record(self, event: Event) -> None:
        if self._writer:
            self._writer.append(event)
            self.spend.apply(event)
            if self._writer.seq - self._snapshot_seq >= _EVENTS_PER_SNAPSHOT:
                self.save_snapshot()

    def save_snapshot(self) -> None:
        assert self._writer
        self._snapshot_seq = self._writer.seq
        self._writer.save_snapshot(SNAPSHOT, self.spend.dump())

    async def commit(self) -> None:
        if self._writer:
            await self._writer.commit()

    def working_request(self, role: Role, model: str, phase: Phase | None) -> Request | None:
        if (call := working_call(self.log, role, model, phase)) is None:
            return None
        messages = [
            orjson.loads(m.content) if m.role == "json" else m.model_dump() for m in call.messages
        ]
        return Request.recorded(messages, cast(dict[str, Any], call.options), model)

    def require_live(self, key: str) -> None:
        """Raise unless the effect with this key, which is not recorded, may happen now."""
        if self._recorded:
            raise Diverged(self.log, self._recorded[0], f"it now needs {key}, which was not made")

    def decide(self, decision: Decision) -> None:
        if not self._recorded:
            self.record(decision)
        elif (record := self._recorded.popleft()).event != decision:
            raise Diverged(self.log, record, _difference(record.event, decision))
        self.archive.apply(decision)

    def take_commands(self) -> bool:
        """Apply what a person asked for at this point of the run, and say if there was any."""
        before = len(self._recorded)
        while self._recorded and isinstance(self._recorded[0].event, Command):
            self.archive.apply(self._recorded.popleft().event)
        return len(self._recorded) < before

    def take_older_proposals(self) -> list[Event]:
        """Apply the next generation as it was recorded, if another release proposed it.

        Its prompts cannot be written again, but all that the race made of it is still checked.
        """
        taken: list[Event] = []
        generations: set[int] = set()
        while self._recorded and self._recorded[0].seq < self._todays_logic_from:
            event = self._recorded[0].event
            if isinstance(event, _PROPOSAL_EVENTS):
                generations.add(event.origin.generation if event.origin else 0)
            elif not (taken and generations != {0} and isinstance(event, _PROPOSAL_DETAILS)):
                break
            if len(generations) > 1:
                break
            self.archive.apply(self._recorded.popleft().event)
            taken.append(event)
        return taken

    def require_all_decided(self) -> None:
        if self._recorded:
            raise Diverged(self.log, self._recorded[0], "the search now ends before it")


def _difference(recorded: Event, made: Event) -> str:
    if type(recorded) is not type(made):
        return f"it is now {made.type_name}"
    was, now = recorded.model_dump(mode="json"), made.model_dump(mode="json")
    name = next(name for name in was if was[name] != now[name])
    return f"its {name} was {clip(str(was[name]), 200)} and is now {clip(str(now[name]), 200)}"
