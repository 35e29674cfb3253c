"""What a run has spent. A cost that was never learnt is counted apart, never as zero."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, fields
from typing import NamedTuple, Self

import orjson

from evolog.events import Event
from evolog.events.effects import CallAnswered, CallFailed, CallStarted, Usage
from evolog.events.lifecycle import ConditionsSet, RunForked
from evolog.log.reader import Log

SNAPSHOT = "spend/1"
_MARGIN = 2
"""A call whose cost was never learnt is taken to cost at most this many of the dearest."""


class Heading(NamedTuple):
    phase: str
    role: str
    model: str
    candidate_id: str | None

    @property
    def use(self) -> str:
        return f"{self.role} {self.model}"


@dataclass(slots=True)
class Account:
    requests: int = 0
    """Every attempt that was sent."""
    answered: int = 0
    failed: int = 0
    lost: int = 0
    """In flight when the process died."""
    blank: int = 0
    cut_off: int = 0
    other_unusable: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    unknown_usage: int = 0
    cost_usd: float = 0.0
    """Of the calls whose cost is known."""
    unknown_cost: int = 0
    reserved_usd: float = 0.0
    """The worst case of calls in flight and of those whose cost is unknown."""
    unpriced_input_tokens: int = 0
    unpriced_output_tokens: int = 0

    def __iadd__(self, other: Self) -> Self:
        for name in _AMOUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


_AMOUNTS = [amount.name for amount in fields(Account)]


@dataclass(slots=True)
class Unknowns:
    """One role's attempts that broke off, and what they can be compared with."""

    count: int = 0
    reserved_usd: float = 0.0
    dearest_usd: float = 0.0
    """Of the role's answered calls."""

    def presumed_usd(self, count: int, reserved_usd: float) -> float:
        return min(reserved_usd, count * _MARGIN * self.dearest_usd or reserved_usd)


@dataclass
class Spend:
    accounts: dict[Heading, Account] = field(default_factory=dict)
    in_flight: dict[str, tuple[Heading, float]] = field(default_factory=dict)
    inherited: int = 0
    """Replies that another run paid for."""
    requests: int = 0
    charged_usd: float = 0.0
    """Known costs and reservations together."""
    unknowns: defaultdict[str, Unknowns] = field(default_factory=lambda: defaultdict(Unknowns))
    """By role and model."""

    @classmethod
    def of(cls, log: Log) -> Self:
        seq, state = log.snapshot(SNAPSHOT) or (0, None)
        spend = cls._load(state) if state else cls()
        kinds = (CallStarted, CallAnswered, CallFailed, ConditionsSet, RunForked)
        for event in log.events(*kinds, after=seq):
            spend.apply(event)
        return spend

    @property
    def held_usd(self) -> float:
        """What a cap is held against: known costs, reservations, and what broke off at a guess."""
        return self.charged_usd - sum(
            own.reserved_usd - own.presumed_usd(own.count, own.reserved_usd)
            for own in self.unknowns.values()
        )

    @property
    def spare_usd(self) -> float:
        """The part of the reservations in flight that a kill would release."""
        return sum(
            reserved - self.unknowns[heading.use].presumed_usd(1, reserved)
            for heading, reserved in self.in_flight.values()
        )

    def total(self) -> Account:
        whole = Account()
        for account in self.accounts.values():
            whole += account
        return whole

    def by(self, column: str) -> dict[str | None, Account]:
        totals: dict[str | None, Account] = {}
        for heading, account in self.accounts.items():
            part = totals.setdefault(getattr(heading, column), Account())
            part += account
        return totals

    def apply(self, event: Event) -> None:
        # Exact types, since this runs for every event and isinstance is slow on models.
        if type(event) is CallStarted:
            heading = Heading(event.phase, event.role, event.model, event.candidate_id)
            account = self.accounts.get(heading) or self.accounts.setdefault(heading, Account())
            reserved = event.reserved_usd or 0.0
            self.in_flight[event.key] = (heading, reserved)
            self.requests += 1
            self.charged_usd += reserved
            account.requests += 1
            account.reserved_usd += reserved
        elif type(event) is CallAnswered:
            self._answered(event)
        elif type(event) is CallFailed:
            self._failed(event)
        elif type(event) is ConditionsSet:
            self.lose_calls_in_flight()
        elif type(event) is RunForked:
            self.inherited += self.total().answered
            self.accounts, self.in_flight, self.requests, self.charged_usd = {}, {}, 0, 0.0
            self.unknowns.clear()

    def lose_calls_in_flight(self) -> None:
        """The process that sent them is gone."""
        for key in list(self.in_flight):
            self._break_off(key).lost += 1

    def dump(self) -> bytes:
        accounts = [[*heading, *astuple(account)] for heading, account in self.accounts.items()]
        in_flight = [
            [key, reserved, *heading] for key, (heading, reserved) in self.in_flight.items()
        ]
        totals = [self.inherited, self.requests, self.charged_usd]
        unknowns = [[use, *astuple(own)] for use, own in self.unknowns.items()]
        return orjson.dumps([accounts, in_flight, *totals, *unknowns])

    @classmethod
    def _load(cls, state: bytes) -> Self:
        accounts, in_flight, inherited, requests, charged_usd, *unknowns = orjson.loads(state)
        return cls(
            {Heading(*row[:4]): Account(*row[4:]) for row in accounts},
            {key: (Heading(*heading), reserved) for key, reserved, *heading in in_flight},
            inherited,
            requests,
            charged_usd,
            defaultdict(Unknowns, {use: Unknowns(*own) for use, *own in unknowns}),
        )

    def _answered(self, event: CallAnswered) -> None:
        if event.reused:
            self.inherited += 1
            return
        account = self._settle(event.key, event.cost_usd)
        account.answered += 1
        if problem := event.problem:
            account.blank += problem == "blank"
            account.cut_off += problem == "cut_off"
            account.other_unusable += problem not in ("blank", "cut_off")
        if event.usage is None:
            account.unknown_usage += 1
        else:
            self._count_tokens(account, event.usage, event.cost_usd)

    def _failed(self, event: CallFailed) -> None:
        if event.cost_usd is not None or not event.maybe_billed:
            account = self._settle(event.key, event.cost_usd or 0.0)
        else:
            account = self._settle(event.key, None) if event.ran_on else self._break_off(event.key)
        account.failed += 1
        if event.usage:
            self._count_tokens(account, event.usage, event.cost_usd)

    def _break_off(self, key: str) -> Account:
        heading, reserved = self.in_flight[key]
        self.unknowns[heading.use].count += 1
        self.unknowns[heading.use].reserved_usd += reserved
        return self._settle(key, None)

    @staticmethod
    def _count_tokens(account: Account, usage: Usage, cost_usd: float | None) -> None:
        account.input_tokens += usage.input_tokens
        account.output_tokens += usage.output_tokens
        account.cached_tokens += usage.cached_tokens or 0
        if cost_usd is None:
            account.unpriced_input_tokens += usage.input_tokens
            account.unpriced_output_tokens += usage.output_tokens

    def _settle(self, key: str, cost_usd: float | None) -> Account:
        heading, reserved = self.in_flight.pop(key)
        account = self.accounts[heading]
        if cost_usd is None:
            account.unknown_cost += 1
        else:
            account.cost_usd += cost_usd
            account.reserved_usd -= reserved
            self.charged_usd += cost_usd - reserved
            own = self.unknowns[heading.use]
            own.dearest_usd = max(own.dearest_usd, cost_usd)
        return account


def total(amounts: Iterable[float | None]) -> float | None:
    """The sum, which is unknown if any part of it is."""
    result = 0.0
    for amount in amounts:
        if amount is None:
            return None
        result += amount
    return round(result, 12)
