"""The search: one loop that reads the archive, makes the next move and records its decision.

A move may run many calls at once, but its decisions are made only when all have returned, in an
order that the archive fixes. Timing therefore never reaches a decision.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

from evolog.concurrency import together
from evolog.engine import held_out
from evolog.engine.admission import admission
from evolog.engine.continual import carry_memories
from evolog.engine.effects import RecordedEffects
from evolog.engine.evaluation import Evaluator
from evolog.engine.hard import filter_hard
from evolog.engine.journal import Journal
from evolog.engine.method import Desk, Method, NoSearch, Proposal
from evolog.engine.preflight import PLAIN, preflight
from evolog.engine.scoreboard import Column, Scoreboard
from evolog.events import decisions as d
from evolog.events.effects import PROBE_REPEATS, EpisodeFinished, episodes_prefix
from evolog.events.tasks import Task
from evolog.projections.bundle import train_examples
from evolog.projections.setup import Setup
from evolog.queries.regrade import inherited_episodes
from evolog.runtime.candidates import candidate_id
from evolog.runtime.examples import Examples
from evolog.tasks.splits import split_tasks

_STEPS_BEFORE_PROPOSING = 2
_REJECTIONS_IN_A_ROW = 12


class Search:
    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        effects: RecordedEffects,
        evaluator: Evaluator,
        method: Method,
    ) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._journal = journal
        self._archive = journal.archive
        self._decide = journal.decide
        self._effects = effects
        self._evaluator = evaluator
        self._method = method
        self._caught_up = False

    async def run(self, on_new_best: Callable[[], object] = lambda: None) -> None:
        """Go on to the end, or in a replay, to the end of what is recorded."""
        unchecked = list(self._effects.sender.lines) if self._effects.sender else []
        while True:
            if self._journal.take_commands() and self._archive.split:
                self._scoreboard.forget()
            if self._archive.finished:
                return self._journal.require_all_decided()
            if not self._journal.replaying:
                if self._journal.read_only:
                    return None
                while unchecked:
                    if (role := unchecked.pop(0)) == "judge" or not self._archive.regrading:
                        await preflight(self._effects, role)
            before = (self._archive.leader_id, self._archive.winner_id)
            await self._move()
            await self._journal.commit()
            changed = before != (self._archive.leader_id, self._archive.winner_id)
            if changed and not self._journal.replaying:
                on_new_best()

    async def _move(self) -> None:
        archive = self._archive
        if archive.split is None:
            return await self._split()
        if archive.regrading:
            await self._evaluator.regrade(inherited_episodes(self._journal.log), self._setup.tasks)
        await self._catch_up()
        if archive.regrading:
            return await self._restate()
        if not archive.entries:
            return self._admit_starts()
        if archive.winner_id is None:
            return await self._search()
        return await self._conclude()

    async def _split(self) -> None:
        settings, tasks, hard = self._settings, list(self._setup.tasks.values()), None
        if settings.hard:
            tasks, hard = await filter_hard(self._evaluator, tasks, settings.hard_keep)
        if isinstance(self._method, NoSearch):  # It meets its tasks in the order of their file.
            test = tuple(task.id for task in tasks if task.split == "test")
            return self._decide(d.TasksSplit(train=(), validation=(), test=test))
        fractions = (settings.train_frac, settings.test_frac)
        parts = split_tasks(tasks, *fractions, settings.seed, self._setup.started.seen)
        ids = {name: tuple(task.id for task in part) for name, part in parts.items()}
        return self._decide(d.TasksSplit(**ids, hard=hard))

    async def _catch_up(self) -> None:
        """Load what the archive implies: the examples, and the scores that a fork inherited."""
        if not self._caught_up:
            self._evaluator.runtime.examples = Examples(train_examples(self._setup, self._archive))
            inherited = {e.id: e.episodes for e in self._archive.entries.values() if e.episodes}
            self._scoreboard.post(await self._scoreboard.measure(inherited))
            self._caught_up = True
        if self._effects.starvation:
            self._effects.starvation.trusted = {e.id for e in self._archive.active if e.is_start}

    async def _restate(self) -> None:
        """Put new scores under a regraded run's decisions, without making any of them again."""
        archive, board = self._archive, self._scoreboard
        probes: dict[str, list[d.Probe]] = {}
        for episode in self._journal.log.scan(EpisodeFinished, episodes_prefix()):
            if episode.repeat in PROBE_REPEATS and episode.candidate_id in archive.entries:
                probes.setdefault(episode.candidate_id, []).append(d.Probe.of(episode))
        for name in (name for name in probes if not archive.entries[name].probes):
            self._decide(d.CandidateProbed(candidate_id=name, probes=tuple(probes[name])))
        if archive.leader_id:
            step = board.step(closing=True, restate=True)
            self._decide(step.model_copy(update={"leader_id": archive.leader_id, "verdicts": ()}))
        if archive.regrading == "with_test":
            self._decide(await self._test())
        self._decide(d.RunFinished())

    def _admit_starts(self) -> None:
        for design in self._setup.started.starts or self._method.seeds():
            if (name := candidate_id(design.candidate)) not in self._archive.entries:
                self._decide(d.CandidateProposed(candidate_id=name, design=design))

    async def _search(self) -> None:
        archive, board = self._archive, self._scoreboard
        if not board.tasks:
            return self._decide(d.WinnerSelected(candidate_id=next(iter(archive.entries))))
        if archive.finish_requested and archive.leader_id:
            return self._select()
        self._keep_back_for_test()
        allotted = self._newcomers()
        if allotted:
            return self._step(await board.measure({**self._allotted(), **allotted}))
        starts = archive.baseline_id is None and board.judge(closing=True, starts_only=True)
        if starts and not starts.allotted:
            return self._decide(d.BaselineChosen(candidate_id=starts.leader_id))
        allotted = self._allotted()
        must_wait = self._settings.exhaustive or len(archive.steps) < _STEPS_BEFORE_PROPOSING
        if allotted and (must_wait or archive.stop_reason):
            return self._step(await board.measure(allotted))
        if archive.stop_reason:
            return self._select()
        if reason := self._stop_reason():
            return self._decide(d.SearchStopped(reason=reason))
        return await self._generation(allotted)

    def _newcomers(self) -> dict[str, int]:
        """First blocks. A candidate made for one task waits, and races only if it holds a best."""
        waiting = [entry for entry in self._archive.active if not entry.standing]
        if any(entry.is_focused for entry in waiting):
            bests = self._scoreboard.task_bests().values() if self._archive.stop_reason else ()
            holders = {best.candidate_id for best in bests}
            waiting = [e for e in waiting if not e.is_focused or e.id in holders]
        return dict.fromkeys((entry.id for entry in waiting), self._scoreboard.race.next_size(0))

    def _allotted(self) -> dict[str, int]:
        """The race's wishes, and those of the starting candidates' own heat for the baseline."""
        if self._archive.leader_id is None:
            return {}
        allotted = dict(self._scoreboard.judge(closing=bool(self._archive.stop_reason)).allotted)
        if self._archive.baseline_id is None:
            heat = self._scoreboard.judge(closing=True, starts_only=True)
            for name, size in heat.allotted.items():
                allotted[name] = max(size, allotted.get(name, 0))
        return allotted

    def _step(self, measured: Mapping[str, Column]) -> None:
        self._scoreboard.post(measured)
        self._decide(self._scoreboard.step(closing=bool(self._archive.stop_reason)))

    def _stop_reason(self) -> str | None:
        archive = self._archive
        if len(archive.proposals) >= archive.proposals_wanted(self._settings):
            return "candidates"
        if reason := self._method.exhausted(archive):
            return reason
        # Whoever extends a search has asked for those proposals.
        if not self._settings.early_stop or archive.extended_to is not None:
            return None
        latest = archive.proposals[-_REJECTIONS_IN_A_ROW:]
        if sum(isinstance(p, d.ProposalRejected) for p in latest) == _REJECTIONS_IN_A_ROW:
            return "no_new_proposals"
        return "converged" if self._method.converged(archive, self._scoreboard.span()) else None

    async def _generation(self, allotted: dict[str, int]) -> None:
        """Propose, while the race goes on among the candidates that there already are."""
        made = len(self._archive.proposals)
        if not made and await self._survey():
            return
        wanted = self._archive.proposals_wanted(self._settings)
        size = min(self._method.generation_size(), wanted - made)
        desks = [self._desk(made + 1 + slot, slot) for slot in range(size)]
        measured: dict[str, Column] = {}

        async def race() -> list[Proposal]:
            measured.update(await self._scoreboard.measure(allotted))
            return []

        proposals, _ = await together([together(map(self._method.propose, desks)), race()])
        for desk, proposal in zip(desks, proposals, strict=True):
            for decision in admission(desk, proposal):
                self._decide(decision)
        self._scoreboard.forget()
        if measured or any(proposal.focus for proposal in proposals):
            self._step(measured)

    async def _survey(self) -> bool:
        starts = [entry for entry in self._archive.active if entry.is_start and not entry.probes]
        surveys = await together(self._method.survey(self._desk(0, 0), entry) for entry in starts)
        for entry, probes in zip(starts, surveys, strict=True):
            if probes:
                self._decide(d.CandidateProbed(candidate_id=entry.id, probes=tuple(probes)))
        self._scoreboard.forget()
        return any(surveys)

    def _desk(self, number: int, slot: int) -> Desk:
        return Desk(self._journal, self._evaluator, self._scoreboard, number, slot)

    def _select(self) -> None:
        archive = self._archive
        if archive.stop_reason is None:
            return self._decide(d.SearchStopped(reason="finish_requested"))
        if archive.baseline_id is None and archive.baseline:
            return self._decide(d.BaselineChosen(candidate_id=archive.baseline.id))
        winner = self._scoreboard.judge(closing=True).leader_id
        if archive.entries[winner].state != "leading":  # After a withdrawal.
            return self._step({})
        return self._decide(d.WinnerSelected(candidate_id=winner))

    async def _conclude(self) -> None:
        archive, board, tasks = self._archive, self._scoreboard, self._tasks("test")
        memories = self._setup.started.memories
        assert archive.best
        if memories is not None and archive.memories is None:
            kept = await carry_memories(
                self._journal, self._evaluator, archive.best, tasks, memories.notes
            )
            self._decide(d.MemoriesKept(memories=kept))
        elif tasks and archive.tested is None:
            self._decide(await self._test())
        elif self._settings.control and not archive.control and not archive.finish_requested:
            self._decide(await held_out.run_control(self._journal, self._evaluator, board, tasks))
        else:
            self._decide(d.RunFinished())

    async def _test(self) -> d.CandidatesTested:
        raced = self._scoreboard if self._scoreboard.tasks else None
        return await held_out.open_test(self._setup, self._archive, self._evaluator, raced)

    def _keep_back_for_test(self) -> None:
        if not self._effects.sender or not self._archive.split or self._journal.replaying:
            return
        standings = [
            e.standing for e in (self._archive.best, self._archive.baseline) if e and e.standing
        ]
        tasks = len(self._archive.split.test) * 1.2  # Test tasks may cost more than those seen.
        judged = "judge" in self._effects.sender.lines
        calls = sum(standing.calls_per_task + judged for standing in standings)
        usd = sum((standing.cost_per_task_usd or 0) * (1 + judged) for standing in standings)
        # The last call of the test must still have room for its worst case.
        room = (self._effects.worst_case_usd("solver", PLAIN) or 0) if usd and tasks else 0
        self._effects.sender.budget.keep_back(math.ceil(tasks * calls), tasks * usd + room)

    def _tasks(self, split: str) -> list[Task]:
        return [self._setup.tasks[task_id] for task_id in getattr(self._archive.split, split)]

    @cached_property
    def _scoreboard(self) -> Scoreboard:
        return Scoreboard(self._archive, self._evaluator, self._tasks("validation"), self._settings)
