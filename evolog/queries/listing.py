"""The archive as people ask for it: with costs and flags, sorted, filtered or cut to its front."""

import math
from collections.abc import Callable, Collection
from typing import Literal, Self, get_args

from evolog.errors import BadInput
from evolog.projections.archive import Archive, Entry, comparable_costs
from evolog.projections.fate import Fate, fate
from evolog.projections.index import Row
from evolog.projections.setup import Setup
from evolog.queries.copying import Copied, find_copies
from evolog.text import normalise

Order = Literal["age", "score", "cost", "calls", "name"]


class Checked(Row):
    tokens_per_task: float | None
    cost_per_task_usd: float | None
    """Of all its calls, shared or not: what it would cost deployed."""
    copied: tuple[Copied, ...]
    """The validation prompts and answers that its own text holds."""

    @classmethod
    def checked(cls, entry: Entry, copied: tuple[Copied, ...], **more: object) -> Self:
        standing = entry.standing
        return cls.of(
            entry,
            tokens_per_task=standing and standing.tokens_per_task,
            cost_per_task_usd=standing and standing.cost_per_task_usd,
            copied=copied,
            **more,
        )


class Listed(Checked):
    fate: Fate


def list_archive(
    setup: Setup, archive: Archive, sort: Order, states: Collection[str], name: str, *, front: bool
) -> list[Listed]:
    """One of `states` may be a candidate's state or its fate."""
    entries = list(archive.entries.values())
    costs = comparable_costs(entry.standing for entry in entries if entry.standing)

    def cost(entry: Entry) -> float:
        return costs.get(entry.id, math.inf)

    orders: dict[str, Callable[[Entry], float | str]] = {
        "age": lambda entry: 0,
        "score": lambda entry: -entry.estimate,
        "cost": cost,
        "calls": lambda entry: entry.standing.calls_per_task if entry.standing else math.inf,
        "name": lambda entry: normalise(entry.name),
    }
    for value, choices in [(sort, orders), *((state, get_args(Fate)) for state in states)]:
        if value not in choices:
            raise BadInput(f"{value!r} is not one of {', '.join(choices)}. Choose one of those.")
    entries = [
        entry
        for entry in entries
        if (not states or entry.state in states or fate(archive, entry) in states)
        and normalise(name) in normalise(entry.name)
    ]
    entries = sorted(_front(entries, cost) if front else entries, key=orders[sort])
    copies = find_copies(setup, archive, (entry.candidate for entry in entries))
    return [
        Listed.checked(entry, copied, fate=fate(archive, entry))
        for entry, copied in zip(entries, copies, strict=True)
    ]


def _front(entries: list[Entry], cost: Callable[[Entry], float]) -> list[Entry]:
    """Those that score higher than every cheaper one, cheapest first."""
    front: list[Entry] = []
    sound = (e for e in entries if e.standing and not e.withdrawal and not e.is_broken)
    for entry in sorted(sound, key=lambda e: (cost(e), -e.estimate)):
        if not front or entry.estimate > front[-1].estimate:
            front.append(entry)
    return front
