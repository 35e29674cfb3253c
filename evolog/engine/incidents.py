"""Telling an incident at the endpoint from a request's own trouble, by evidence.

A request is to blame only if it keeps failing, for much longer than any other took to recover,
while a request that worked before still works. Until then nothing is recorded as its reply, so a
run that has met an incident ends as one that has not.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from evolog.errors import Paused
from evolog.events.effects import Phase, Problem
from evolog.events.models import SOLVING, Role
from evolog.models.access import ModelConnection
from evolog.models.chat import Fault, FaultKind, Request, conversation
from evolog.models.throttle import backoff_s
from evolog.runtime.calls import Caller
from evolog.text import clip

# A prompt with nothing to work out would pass under any token cap.
SAMPLE_QUESTION = (
    "A shelf holds 7 boxes of 12 pens, and 19 pens are sold. How many remain? Think step by step."
)
SAMPLE_REQUEST = Request(conversation(SAMPLE_QUESTION))
REFUSALS: tuple[FaultKind, ...] = ("unusable", "bad_request", "too_large", "forbidden")
"""The endpoint is up, and it may be only this request that it will not serve."""
_OWN_PROBLEMS: dict[FaultKind, Problem] = {"bad_request": "rejected", "crowded": "too_long"}
_FEWEST_FAILURES = 3
_MOST_FAILURES = 60
# Each crowded attempt halves the concurrency, so after so many it is nearly alone.
_FEWEST_CROWDED = 5
_MOST_REFUSED_CHECKS = 8
_FEWEST_TASKS_REFUSED = 4
_FIRST_CONTACT_S = 5
_LONGEST_RETRY_AFTER_S = 900
_FEWEST_UNUSABLE: dict[Role, int] = {"solver": 16, "proposer": 12, "judge": 16, "baseline": 16}


@dataclass(eq=False)
class Setbacks:
    """The failed attempts at one request."""

    key: str
    caller: Caller
    last: Fault | None = None
    times: list[tuple[float, FaultKind]] = field(default_factory=list)
    others_work: bool = False
    """Another request has been seen to work since this one began to fail."""
    final: tuple[FaultKind, ...] = ()
    """If the next attempt fails in one of these ways, the request is to blame."""

    def add(self, fault: Fault) -> None:
        self.last = fault
        self.times.append((time.monotonic(), fault.kind))

    @property
    def count(self) -> int:
        return len(self.times)

    @property
    def last_at(self) -> float:
        return self.times[-1][0]

    @property
    def seconds(self) -> float:
        return self.last_at - self.times[0][0]

    async def wait(self) -> None:
        """Until the next attempt is due."""
        fault = self.last
        assert fault
        if fault.kind in REFUSALS:
            await asyncio.sleep(min(0.02 * self.count, 0.25))
        elif fault.retry_after_s is None:
            await asyncio.sleep(backoff_s(self.count))
        else:  # The throttle holds everyone back that long, unless only this request is limited.
            await asyncio.sleep(0.01 * self.count + self.others_work * fault.retry_after_s)


class RetryPolicy:
    """How long one role's requests to a model are retried where nothing is scored.

    Someone is waiting for the answer, so a refusal that comes twice is taken at its word.
    """

    def __init__(self, connection: ModelConnection, outage_s: float) -> None:
        self._connection = connection
        self._outage_s = outage_s
        self._longest_wait_s = outage_s

    @contextmanager
    def watching(self, setbacks: Setbacks) -> Iterator[None]:
        """For as long as a request is under way."""
        yield

    def worked(self, sent_at: float, setbacks: Setbacks) -> None:
        """A request has had its reply."""

    def is_to_blame(self, setbacks: Setbacks, fault: Fault) -> bool:
        return fault.kind in setbacks.final or (
            fault.kind == "unusable" and problem_of(fault) == "too_long"
        )

    def reason_to_pause(self, fault: Fault) -> Paused | None:
        """Some faults are not worth a second attempt."""
        if fault.kind == "account":
            where, advice = self._connection.client.address, "Top it up, or raise its limit."
            return Paused("account", f"The account at {where} is out of credit: {fault} {advice}")
        if fault.kind == "refused":
            return self._refuses(fault)
        if fault.kind not in REFUSALS and (fault.retry_after_s or 0) > self._longest_wait_s:
            return self._keeps_failing(fault)
        return None

    async def weigh(self, setbacks: Setbacks) -> None:
        """After a failure, decide whether the next attempt may be the last, or pause."""
        fault = setbacks.last
        assert fault
        if fault.kind == "forbidden":
            raise self._refuses(fault)
        if fault.kind in REFUSALS or (
            fault.kind == "crowded" and setbacks.count >= _FEWEST_CROWDED
        ):
            setbacks.final = (fault.kind,)
        elif fault.kind != "crowded":
            self._pause_if_overdue(setbacks, self._patience_s(fault.kind))

    def _patience_s(self, kind: FaultKind) -> float:
        """Rate limits are mostly counted by the minute, so they are given longer than an outage."""
        return 3 * self._outage_s if kind == "rate_limit" else self._outage_s

    def _pause_if_overdue(self, setbacks: Setbacks, limit_s: float) -> None:
        throttle = self._connection.throttle
        assert setbacks.last
        pause = self._keeps_failing(setbacks.last)
        if throttle.failing_for_s > limit_s:
            throttle.reset(pause)
            raise pause
        if setbacks.seconds > limit_s:
            raise pause

    def _refuses(self, fault: Fault) -> Paused:
        where, name = self._connection.client.address, self._connection.settings.name
        advice = "Check the key, the model's name, its options and the address."
        return Paused("refused", f"{where} refuses {name}: {_said(fault)}. {advice}")

    def _keeps_failing(self, fault: Fault) -> Paused:
        where = self._connection.client.address
        advice = "Check that it is up, or give another --base-url."
        return Paused("endpoint", f"{where} keeps failing: {_said(fault)}. {advice}")


class EvidencePolicy(RetryPolicy):
    """The same in a run, where a request is blamed only once an incident has been ruled out."""

    def __init__(
        self,
        connection: ModelConnection,
        outage_s: float,
        working_request: Callable[[Phase | None], Request | None],
        attempt: Callable[[Request, Setbacks], Awaitable[object]],
    ) -> None:
        """`working_request` finds a real request that had a usable reply, in a phase or in any."""
        super().__init__(connection, outage_s)
        self._longest_wait_s = _LONGEST_RETRY_AFTER_S
        self._working_request = working_request
        self._attempt = attempt
        self._worked_at = 0.0
        """When the latest request that got a usable reply was sent."""
        self._unlucky_at: defaultdict[FaultKind, float] = defaultdict(float)
        """When a request last failed that went on to work."""
        self._recoveries: defaultdict[FaultKind, deque[int]] = defaultdict(lambda: deque(maxlen=50))
        """How many failures each of those had."""
        self._under_way: set[Setbacks] = set()
        self._stuck: set[Setbacks] = set()
        self._checking = asyncio.Lock()

    @contextmanager
    def watching(self, setbacks: Setbacks) -> Iterator[None]:
        self._under_way.add(setbacks)
        try:
            yield
        finally:
            self._under_way.discard(setbacks)
            self._stuck.discard(setbacks)

    def worked(self, sent_at: float, setbacks: Setbacks) -> None:
        self._worked_at = max(self._worked_at, sent_at)
        for kind, count in Counter(kind for _, kind in setbacks.times).items():
            self._recoveries[kind].append(count)
            self._unlucky_at[kind] = max(self._unlucky_at[kind], setbacks.last_at)

    def is_to_blame(self, setbacks: Setbacks, fault: Fault) -> bool:
        is_preflight = setbacks.caller.phase == "preflight"
        return fault.kind in setbacks.final and (is_preflight or self._is_persistent(setbacks))

    async def weigh(self, setbacks: Setbacks) -> None:
        fault = setbacks.last
        assert fault
        if setbacks.caller.phase == "preflight":
            return self._require_progress(setbacks, _FIRST_CONTACT_S)
        setbacks.final = ()
        # One early check spares the throttle, which would slow everyone down for this request.
        is_early = not setbacks.others_work and setbacks.count >= _FEWEST_FAILURES
        is_down = self._connection.throttle.failing_for_s > self._outage_s
        if is_early or is_down or self._is_persistent(setbacks):
            await self._check(setbacks)
            setbacks.others_work = True
            if self._is_persistent(setbacks):
                await self._require_real_evidence(setbacks, fault)
                setbacks.final = (fault.kind,)
        return None

    def _is_persistent(self, setbacks: Setbacks) -> bool:
        """Whether a request has failed too often, and for too long, to have been unlucky."""
        assert setbacks.last
        kind = setbacks.last.kind
        times = [at for at, own in setbacks.times if own == kind]
        alone = [at for at in times if at > self._unlucky_at[kind]]
        if len(alone) < _FEWEST_FAILURES:
            return False
        usual = _FEWEST_CROWDED if kind == "crowded" else _FEWEST_FAILURES + 1
        needed = min(usual + 4 * max(self._recoveries[kind], default=0), _MOST_FAILURES)
        if kind in (*REFUSALS, "crowded"):
            return len(times) >= needed
        # An attempt that runs into --timeout takes minutes, so fewer of those must do.
        seconds, is_often = alone[-1] - alone[0], len(times) >= needed
        return seconds > (self._patience_s(kind) if is_often else 10 * self._outage_s)

    async def _check(self, troubled: Setbacks) -> None:
        """Return once a request has worked since this one last failed. Otherwise pause."""
        async with self._checking:
            if self._worked_at > troubled.last_at:
                return
            sample = replace(SAMPLE_REQUEST, model=self._connection.settings.name)
            request = self._evidence_for(troubled) or self._working_request(None) or sample
            caller = Caller(troubled.caller.role, "preflight")
            setbacks = Setbacks(f"c:check:{time.time_ns():x}", caller)
            while not await self._attempt(request, setbacks):
                if self._worked_at > troubled.last_at:
                    self.worked(0, setbacks)  # Its failures were bad luck too.
                    return
                self._require_progress(setbacks, self._outage_s)
                await setbacks.wait()

    def _evidence_for(self, troubled: Setbacks) -> Request | None:
        """The test decides the lift, so none of its requests is blamed until another has worked."""
        return self._working_request("test" if troubled.caller.phase == "test" else None)

    async def _require_real_evidence(self, troubled: Setbacks, fault: Fault) -> None:
        """A model that answers the sample question may yet be failing all real work."""
        role, problem = troubled.caller.role, problem_of(fault)
        if role not in SOLVING and (
            fault.kind == "too_large" or problem not in ("blank", "unanswered")
        ):
            return  # The endpoint speaks of the request, and the role's next one may well differ.
        self._stuck.add(troubled)
        was_stuck: set[Setbacks] = set()
        looked_at = 0.0
        # Searching the log is slow, so it is done only when something has worked.
        while looked_at == self._worked_at or not self._evidence_for(troubled):
            if was_stuck == self._stuck == self._under_way:
                # A key starts with the place of its call, which for the solver is a task.
                tasks = {one.key.rpartition(":")[0] for one in self._stuck}
                fewest = _FEWEST_TASKS_REFUSED if fault.kind in REFUSALS else 2
                if role in SOLVING and len(tasks) < fewest:
                    break  # So few may be at fault themselves, and would block the run for good.
                what = f"The {role} answers a sample question but not its work: {_said(fault)}"
                raise starved(role, problem, what)
            was_stuck, looked_at = set(self._stuck), self._worked_at
            await asyncio.sleep(0.2)

    def _require_progress(self, setbacks: Setbacks, unreachable_s: float) -> None:
        """Pause if a request that cannot be to blame goes on failing."""
        fault = setbacks.last
        assert fault
        if fault.kind not in REFUSALS:
            limit_s = self._patience_s(fault.kind)
            is_unreachable = fault.kind == "unreachable"
            self._pause_if_overdue(
                setbacks, min(limit_s, unreachable_s) if is_unreachable else limit_s
            )
        elif fault.kind in ("bad_request", "forbidden") and not self._working_request(None):
            raise self._refuses(fault)
        elif setbacks.count >= _MOST_REFUSED_CHECKS:
            raise Paused(
                "endpoint",
                f"{self._connection.client.address} no longer serves a request that worked: "
                f"{_said(fault)}. Nothing was scored for it. Resume once that has been put right.",
            )


def problem_of(fault: Fault) -> Problem:
    """What a fault is recorded as, once its request is to blame."""
    return (fault.reply and fault.reply.problem) or _OWN_PROBLEMS.get(fault.kind, "unanswered")


def advice(role: Role, problem: Problem) -> str:
    """What would help a role whose replies have this problem."""
    if role == "baseline":
        return "The bundle given to --against does not work at this endpoint. Give another."
    prefix = "" if role == "solver" else f"{role}-"
    cap, model = f"--{prefix}max-tokens", f"--{prefix}model"
    options = "--model-options" if role == "solver" else f"--{role}-options"
    more_room = f"with a larger {cap}, or with the model's reasoning turned down in {options}"
    later = "If the provider is in trouble, resume later. Otherwise"
    remedies: dict[Problem, str] = {
        "blank": f"{later} reasoning may be using up the token cap, so fork the run {more_room}.",
        "cut_off": f"The replies reach the token cap. Fork the run {more_room}.",
        "too_long": f"Fork the run with a smaller {cap}, or a {model} with a longer context. "
        "Ollama's context is set by OLLAMA_CONTEXT_LENGTH.",
        "filtered": f"{later} its content filter refuses these tasks, so try another {model}.",
        "rejected": f"The endpoint refuses an option. Check {options}.",
        "malformed": f"The model does not follow the format. Try a stronger {model}.",
        "unanswered": f"{later} raise the account's limits, or fork the run with a smaller {cap}.",
    }
    return remedies[problem]


def starved(role: Role, problem: Problem, what: str) -> Paused:
    """The pause for a role that gets nothing usable. `what` says what has been seen."""
    return Paused("starved", f"{what} ({problem.replace('_', ' ')}). {advice(role, problem)}")


def model_changed(model: str, served: Mapping[str, bool]) -> Paused:
    was, now = (", ".join(n for n in served if served[n] is state) for state in (True, False))
    return Paused(
        "model_changed",
        f"{model} was answered by {was} and is now answered by {now}, so the scores so far may "
        "not hold. Resume with --accept-model to keep them, or fork with --remeasure.",
    )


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


def _said(fault: Fault) -> str:
    return clip(str(fault), 500).rstrip(".")
