"""Telling an incident at the endpoint from a request's own trouble, by evidence.

A request is to blame only if it keeps failing, for much longer than any other took to recover,
while a request that worked before still works. Until then nothing is recorded as its reply, so a
run that has met an incident ends as one that has not.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from evolog.errors import Paused
from evolog.events.effects import Problem
from evolog.events.models import Role
from evolog.models.chat import Fault, FaultKind
from evolog.runtime.calls import Caller

OWN_PROBLEMS: dict[FaultKind, Problem] = {
    "bad_request": "rejected",
    "crowded": "too_long",
    "too_large": "unanswered",
    "outage": "unanswered",
    "rate_limit": "unanswered",
}
"""What a fault is recorded as, once its request is to blame."""
REFUSALS: tuple[FaultKind, ...] = ("unusable", "bad_request", "too_large")
"""The endpoint is up, and it is this request that it will not serve."""
FEWEST_FAILURES = 3
_MOST_FAILURES = 60
_FEWEST_UNUSABLE: dict[Role, int] = {"solver": 16, "proposer": 12, "judge": 16}


@dataclass
class Setbacks:
    """The failed attempts at one request."""

    count: int = 0
    last: Fault | None = None
    first_at: float = 0.0
    last_at: float = 0.0
    others_work: bool = False
    """Another request has been seen to work since this one began to fail."""

    def add(self, fault: Fault) -> None:
        self.count, self.last, self.last_at = self.count + 1, fault, time.monotonic()
        self.first_at = self.first_at or self.last_at

    @property
    def seconds(self) -> float:
        return self.last_at - self.first_at


@dataclass
class Health:
    """What the requests of one role have shown of their model."""

    worked_at: float = 0.0
    """When the latest request that got a usable reply was sent."""
    under_way: int = 0
    in_doubt: int = 0
    """How many of those under way are waiting for evidence."""
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _recoveries: defaultdict[FaultKind, deque[int]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=50))
    )

    def worked(self, sent_at: float, setbacks: Setbacks) -> None:
        self.worked_at = max(self.worked_at, sent_at)
        if setbacks.last:
            self._recoveries[setbacks.last.kind].append(setbacks.count)

    def is_persistent(self, setbacks: Setbacks, outage_s: float) -> bool:
        """Whether a request has failed too often, and for too long, to have been unlucky."""
        assert setbacks.last
        kind = setbacks.last.kind
        # Each crowded attempt halves the concurrency, so by the fifth it is nearly alone.
        least = 5 if kind == "crowded" else FEWEST_FAILURES
        needed = min(least + 4 * max(self._recoveries[kind], default=0), _MOST_FAILURES)
        if kind in (*REFUSALS, "crowded"):
            return setbacks.count >= needed
        # An attempt that runs into --timeout takes minutes, so fewer of those must do.
        very_long = setbacks.count >= least and setbacks.seconds > 10 * outage_s
        return very_long or (
            setbacks.count >= needed and setbacks.seconds > patience_s(kind, outage_s)
        )


def patience_s(kind: FaultKind, outage_s: float) -> float:
    """Rate limits are mostly counted by the minute, so they are given longer than an outage."""
    return 3 * outage_s if kind == "rate_limit" else outage_s


def advice(role: Role, problem: Problem) -> str:
    """What would help a role whose replies have this problem."""
    prefix = "" if role == "solver" else f"{role}-"
    cap, model = f"--{prefix}max-tokens", f"--{prefix}model"
    options = "--model-options" if role == "solver" else f"--{role}-options"
    more_room = f"with a larger {cap}, or with the model's reasoning turned down in {options}"
    remedies: dict[Problem, str] = {
        "blank": f"Reasoning may be using up the token cap. Fork the run {more_room}.",
        "cut_off": f"The token cap is too small. Fork the run {more_room}.",
        "too_long": f"Fork the run with a smaller {cap}, or a {model} with a longer context.",
        "filtered": f"The provider's content filter refuses these tasks. Try another {model}.",
        "rejected": f"The endpoint refuses an option. Check {options}.",
        "malformed": f"The model does not follow the format. Try a stronger {model}.",
        "unanswered": f"Fork the run with a smaller {cap}, or raise the account's limits.",
    }
    return remedies[problem]


def starved(role: Role, problem: Problem, what: str) -> Paused:
    """The pause for a role that gets nothing usable. `what` says what has been seen."""
    return Paused("starved", f"{what} ({problem.replace('_', ' ')}). {advice(role, problem)}")


class UnusableReplyMonitor:
    """Pauses early when the settings, and no candidate, make most replies unusable."""

    def __init__(self) -> None:
        self.starts: set[str] = set()
        """Any other candidate may well have brought its problems on itself."""
        self._replies: defaultdict[Role, Counter[Problem | None]] = defaultdict(Counter)

    def notice(self, caller: Caller, problem: Problem | None) -> Paused | None:
        role = caller.role
        if role == "solver" and caller.phase != "filter" and caller.candidate_id not in self.starts:
            return None
        replies = self._replies[role]
        replies[problem] += 1
        unusable = replies.total() - replies[None]
        if problem and unusable >= _FEWEST_UNUSABLE[role] and unusable > 2 * replies[None]:
            share = f"{unusable} of the {role}'s {replies.total()} replies were unusable"
            return starved(role, problem, share)
        return None
