"""What a search method is, and what it may see and do while it proposes.

A method decides what to propose from, what to show the proposer, and when to stop. It keeps no
state: everything it needs is in the archive, so resuming and forking need nothing from it.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, cast

import orjson
from pydantic import JsonValue

from evolog.canonical import digest, random_stream
from evolog.engine.evaluation import Evaluator, Trial
from evolog.engine.journal import Journal
from evolog.engine.scoreboard import Played, Scoreboard
from evolog.events.base import Frozen
from evolog.events.candidates import AgentSpec, Candidate, Design
from evolog.events.decisions import Probe, Rejection
from evolog.events.effects import FIRST_PROBE_REPEAT, EpisodeFinished
from evolog.events.settings import Settings
from evolog.events.tasks import Suite, Task
from evolog.intervals import tidy
from evolog.projections.archive import Archive, Entry
from evolog.projections.episodes import full_marks
from evolog.runtime.calls import Caller, CallScope
from evolog.runtime.candidates import candidate_id
from evolog.runtime.programs import load_error
from evolog.sandbox.confined import Job
from evolog.tasks.graders import Grader

_SURVEY_DRAWS = 10


@dataclass(frozen=True)
class RunInfo:
    """What a method is told about the run."""

    settings: Settings
    suite: Suite
    grader: Grader
    user_tools: Mapping[str, str]
    agent: AgentSpec | None = None

    @property
    def tools(self) -> dict[str, str]:
        """The user's tools and the environment's, with their descriptions."""
        return {**self.user_tools, **self.grader.tools}


@dataclass(frozen=True)
class Proposal:
    """A design, or the reason why there is none to keep."""

    design: Design | None = None
    parent_id: str | None = None
    shown: Sequence[str] = ()
    rejection: tuple[Rejection, str] | None = None
    notes: Sequence[str] = ()
    focus: str | None = None
    probes: Sequence[Probe] = ()
    rolled_back: Sequence[int] = ()


class Trace(NamedTuple):
    """A validation episode as a proposer may see it."""

    task: Task
    episode: EpisodeFinished
    result: str
    feedback: str
    steps: list[dict[str, Any]]


class Desk:
    """Where one proposal is made. Nothing that it shows changes meanwhile, and no test task is
    within its reach."""

    def __init__(
        self,
        journal: Journal,
        evaluator: Evaluator,
        scoreboard: Scoreboard,
        number: int,
        slot: int = 0,
    ) -> None:
        self.archive: Archive = journal.archive
        self.scoreboard = scoreboard
        self.number = number
        self.generation = self.archive.generation + 1
        self.slot = slot
        """Its position among the proposals of its generation."""
        self.runtime = evaluator.runtime
        self.proposer = CallScope(self.runtime.effects, f"p{number}", Caller("proposer", "search"))
        self._journal = journal
        self._evaluator = evaluator

    @property
    def measured(self) -> list[Entry]:
        """The candidates that have a standing and may be built on."""
        return [entry for entry in self.archive.active if entry.standing]

    def outlook(self, entry: Entry) -> float:
        """The score to choose parents by: it allows for how little of a candidate was measured."""
        if self.scoreboard.race.exhaustive or not entry.standing or entry.is_broken:
            return entry.estimate
        return tidy(self.scoreboard.judge(closing=False).outlooks[entry.id])

    def random(self, purpose: str, *, whole_generation: bool = False) -> random.Random:
        place = ("generation", self.generation) if whole_generation else ("proposal", self.number)
        return random_stream(self.runtime.seed, *place, purpose)

    def episodes(self, entry: Entry) -> list[Played]:
        """Each episode that a candidate has had, in the race and then in probes."""
        tasks = {task.id: task for task in self.scoreboard.tasks} if entry.probes else {}
        probed = [Played(tasks[p.task_id], p.repeat, p.score, p.scored) for p in entry.probes]
        return self.scoreboard.raced(entry) + probed

    def misses(self, entry: Entry) -> list[Played]:
        """Those of its episodes that failed or fell short of full marks."""
        episodes = self.episodes(entry)
        top = full_marks(self.archive, (e.score for e in episodes if e.scored))
        return [e for e in episodes if not e.scored or e.score < top]

    def task_means(self, entry: Entry) -> dict[str, float]:
        """A candidate's mean on each task that it has met, in the race or else in a probe."""
        raced = self.scoreboard.task_means(entry.id) if entry.standing else {}
        return {probe.task_id: probe.score for probe in entry.probes} | raced

    def trace(self, candidate_id: str, task: Task, repeat: int) -> Trace:
        episode, text = self._evaluator.episode(candidate_id, task.id, repeat), self._journal.text
        steps = orjson.loads(text(episode.trace) or "[]")
        return Trace(task, episode, text(episode.result), text(episode.feedback), steps)

    def changes(self, entry: Entry) -> dict[str, float]:
        """How far a candidate is above its parent, on each task that both have met."""
        parent = self.archive.entries.get(entry.parent_id or "")
        before, after = self.task_means(parent) if parent else {}, self.task_means(entry)
        return {task: after[task] - before[task] for task in after if task in before}

    def first_error(self, entry: Entry) -> str:
        """Why the first of a candidate's episodes to fail did so."""
        position = int(self.scoreboard.columns[entry.id].scored.argmin())
        return self.trace(entry.id, *self.scoreboard.slots(position + 1)[-1]).feedback

    def entry_of(self, candidate: Candidate) -> Entry | None:
        """The entry that already holds this candidate, if one does."""
        return self.archive.entries.get(candidate_id(candidate))

    async def load_error(self, program: str) -> str | None:
        """Why a program cannot be loaded, if it cannot."""
        interpreter = self.runtime.interpreter
        error = await self.runtime.effects.once(
            f"l:{digest(program)}", lambda: load_error(interpreter, program)
        )
        return cast("str | None", error)

    async def run_error(self, job: Job) -> str | None:
        """Why code fails in a confined process, if it does."""

        async def run() -> JsonValue:
            return (await self.runtime.confinement.run(job)).error

        return cast("str | None", await self.runtime.effects.once(f"l:{digest(job)}", run))

    async def probe(
        self, candidate: Candidate, tasks: Sequence[Task], draw: int = 0
    ) -> list[Probe]:
        """Episodes outside the race, on draws of this proposal's own, or on a survey's `draw`."""
        name = candidate_id(candidate)
        repeat = FIRST_PROBE_REPEAT + (draw or _SURVEY_DRAWS + self.number)
        trials = [Trial(name, candidate, task, repeat) for task in tasks]
        await self._evaluator.measure(trials, "search")
        return [Probe.of(self._evaluator.episode(name, task.id, repeat)) for task in tasks]


class Method(ABC):
    Options: ClassVar[type[Frozen]] = Frozen
    """The method's own settings. Each field becomes a flag and a key of the config file."""
    defaults: ClassVar[Mapping[str, int]] = {}
    """The method's defaults for the settings that all methods have."""
    published: ClassVar[Mapping[str, int]] = {}
    """Those that differ under --exhaustive. Racing needs more proposals for as good a winner."""
    proposer_calls: ClassVar[tuple[int, int]] = (1, 1)
    """The fewest and the most calls for one proposal."""

    def __init__(self, info: RunInfo) -> None:
        self.info = info

    @abstractmethod
    def seeds(self) -> list[Design]:
        """The starting candidates, unless the user gives others."""

    @abstractmethod
    async def propose(self, desk: Desk) -> Proposal: ...

    def generation_size(self) -> int:
        return self.info.settings.workers

    def converged(self, archive: Archive, span: float) -> bool:
        """Whether more proposals are unlikely to help. `span` is the width of the score scale."""
        return False

    def exhausted(self, archive: Archive) -> str | None:
        """Why nothing more can be proposed, if that is so."""
        return None

    async def survey(self, desk: Desk, start: Entry) -> list[Probe]:
        """Probes of a starting candidate that the method wants before it first proposes."""
        return []


class _RunOptions(Frozen):
    outer_context: bool = True


class NoSearch(Method):
    """An evaluation is a run with one starting candidate, no proposals and only test tasks."""

    Options = _RunOptions
    defaults = MappingProxyType({"candidates": 0, "task_calls": 100})

    def seeds(self) -> list[Design]:
        return []

    async def propose(self, desk: Desk) -> Proposal:
        return Proposal()
