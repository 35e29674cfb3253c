"""Running a bundle on new questions, with no log.

A bundle is only data. Its programs run confined, and the endpoint, the key, any tools and
any agent come from whoever loads it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from evolog.api.connections import check_ready, fix_conditions, open_runtime
from evolog.api.host_code import HostCode, Reference
from evolog.api.memories import open_state, refuse_repeats, save_state
from evolog.api.options import resolve
from evolog.api.run import PathLike
from evolog.api.starts import read_bundle
from evolog.api.vetting import bundle_settings, deployed_suite
from evolog.bridge.user_agent import require_agent, take_agent
from evolog.concurrency import blocking
from evolog.engine.budget import Budget
from evolog.engine.continual import remember
from evolog.engine.recorder import Recorder
from evolog.errors import BadInput, EvologError, Paused, ProgramFailed
from evolog.events import Event
from evolog.events.candidates import Bundle
from evolog.events.effects import CallAnswered, CallFailed, CallStarted
from evolog.events.lifecycle import LOGIC_VERSION, RunStarted
from evolog.events.tasks import Task
from evolog.methods import EVALUATE
from evolog.projections.spend import Spend
from evolog.runtime.calls import total
from evolog.runtime.episode import Episode
from evolog.runtime.host import Host
from evolog.runtime.runtime import Runtime
from evolog.text import well_formed

_WATCH_S = 0.1


@dataclass(frozen=True)
class Answer:
    answer: str
    """The final answer, as the bundle's grader reads it."""
    text: str
    """The program's whole result."""
    calls: int
    tokens: int | None
    cost_usd: float | None
    trace: list[JsonValue]

    def __str__(self) -> str:
        return self.answer


class Agent:
    """A bundle that is ready to answer: `agent(question)`, or `await agent.ainfer(question)`."""

    def __init__(self, bundle: Bundle, tools: Sequence[Reference] = (), **given: Any) -> None:
        self.bundle = bundle
        agent = take_agent(given)
        options = resolve({**given, "method": EVALUATE}, profile=False)
        settings = options.settings(**bundle_settings(bundle, options))
        self._code = HostCode.load(None, tools, agent)
        self._code.require_tools(bundle.tools)
        require_agent(bundle.agent, agent)
        self._started = RunStarted(
            release="",
            logic_version=LOGIC_VERSION,
            settings=settings,
            suite=deployed_suite(bundle),
            examples=bundle.examples,
            agent=bundle.agent,
        )
        self._fixed = fix_conditions(self._started, options.conditions(settings), self._code)
        self._spend = Spend()  # Kept between questions, so that a cap covers them all.
        self._quirks: dict[str, set[str]] = {}

    def __call__(self, question: str) -> str:
        return self.infer(question).answer

    async def ainfer(
        self,
        question: str,
        metadata: Mapping[str, JsonValue] | None = None,
        *,
        continual: bool = False,
        state: PathLike | None = None,
        state_out: PathLike | None = None,
    ) -> Answer:
        task = _task(question, metadata)
        memories = open_state(self.bundle.candidate, continual, state, state_out)
        if memories:
            refuse_repeats(memories, [task])
        async with self.connected() as connection:
            answer = await connection.solve(task, memories.notes if memories else None)
            if memories and state_out:
                notes = await remember(
                    connection.runtime, task, answer.trace, answer.text, memories.notes
                )
                save_state(state_out, memories, notes, [task])
        return answer

    def infer(
        self, question: str, metadata: Mapping[str, JsonValue] | None = None, **protocol: Any
    ) -> Answer:
        return blocking(self.ainfer)(question, metadata, **protocol)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator["Connection"]:
        """Keep the model and the sandboxes open, to answer many questions, also at once."""
        check_ready(self._started, self._fixed, grading=False)
        share = _Share(self._spend)
        opened = open_runtime(self._started, share, self._code, self._fixed, self._quirks)
        async with opened as (runtime, effects):
            assert effects.sender
            watching = asyncio.create_task(_watch(effects.sender.budget))
            try:
                yield Connection(self.bundle, runtime)
            finally:
                watching.cancel()
                await effects.wind_down(Paused("closed", "The connection is closed."), wait=False)
                share.give_up()


class _Share(Recorder):
    """One connection's part in the spend of an agent, which others may be using too."""

    def __init__(self, spend: Spend) -> None:
        self.spend = spend
        self._in_flight: set[str] = set()

    def record(self, event: Event) -> None:
        super().record(event)
        if isinstance(event, CallStarted | CallAnswered | CallFailed):
            self._in_flight ^= {event.key}

    def give_up(self) -> None:
        """Its calls in flight stay charged, and nothing waits for them any more."""
        for key in list(self._in_flight):
            self.record(CallFailed(key=key, error="abandoned", maybe_billed=True))


async def _watch(budget: Budget) -> None:
    """The calls of other connections, perhaps on other threads, make room unannounced."""
    while True:
        await asyncio.sleep(_WATCH_S)
        budget.settled()


@dataclass(frozen=True)
class Connection:
    bundle: Bundle
    runtime: Runtime

    async def infer(self, question: str, metadata: Mapping[str, JsonValue] | None = None) -> Answer:
        return await self.solve(_task(question, metadata))

    async def solve(self, task: Task, memories: Mapping[str, str] | None = None) -> Answer:
        host = Host(self.runtime, self.bundle.id, task, 0, "test")
        try:
            text = await Episode(host, self.bundle.candidate, memories).run()
        except ProgramFailed as failure:
            raise EvologError(f"The bundle gave no answer: {failure}") from None
        draws, grader = host.calls.draws, self.runtime.grader
        tokens = total(draw.tokens for draw in draws)
        return Answer(
            answer=grader.extract(text) or text.strip(),
            text=text,
            calls=len(draws),
            tokens=None if tokens is None else int(tokens),
            cost_usd=total(draw.cost_usd for draw in draws),
            trace=host.trace,
        )


def load_bundle(path: PathLike, *, tools: Sequence[Reference] = (), **options: Any) -> Agent:
    """The agent in a `best.json`, or a run's folder. `options` include `base_url` and `model`."""
    return Agent(read_bundle(path), tools, **options)


def _task(question: str, metadata: Mapping[str, JsonValue] | None) -> Task:
    if not isinstance(question, str) or not question.strip():
        raise BadInput("The question is empty. Give it as text.")
    # Its own id keeps it from sharing draws with another asking of the same question.
    return Task(
        id=secrets.token_hex(8), prompt=well_formed(question), metadata=dict(metadata or {})
    )
