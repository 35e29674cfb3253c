"""One child: choose a parent stack, have Omega write a layer, and probe it if need be."""

import math
from dataclasses import replace
from types import MappingProxyType

from evolog.engine.desk import Desk
from evolog.engine.method import Method, Proposal, RunInfo
from evolog.errors import BadInput
from evolog.events.candidates import Candidate, Design
from evolog.events.decisions import Probe
from evolog.methods.metan import orchestrator
from evolog.methods.metan.injection import Injection, drop_broken_functions, read_injection
from evolog.methods.metan.omega import ROOM, Omega
from evolog.methods.metan.options import MetaNOptions
from evolog.methods.metan.orchestrator import depth_of
from evolog.methods.metan.solvers import base_solver
from evolog.methods.patience import patience
from evolog.methods.proposing import Invalid, consult, refuse_crashing
from evolog.projections.archive import Archive, Entry

_GUARD_DRAWS = 3


class MetaN(Method):
    Options = MetaNOptions
    defaults = MappingProxyType({"candidates": 32, "workers": 1, "task_calls": 50})
    published = MappingProxyType({"candidates": 20})

    def __init__(self, info: RunInfo) -> None:
        super().__init__(info)
        self._options = options = MetaNOptions.model_validate(info.settings.method_options)
        for name in ("consolidate", "regression_guard", "max_retries"):
            if getattr(options, name) and not info.suite.problems:
                raise BadInput(
                    f"--{name.replace('_', '-')} applies only to problems that are solved one by "
                    f"one, and the tasks of {info.suite.name} are not. Leave it out."
                )

    def seeds(self) -> list[Design]:
        return [base_solver(self.info, self._options)]

    def generation_size(self) -> int:
        return self._parents() * self._options.beam_candidates

    def exhausted(self, archive: Archive) -> str | None:
        open_ended = any(depth_of(entry) < self._options.max_depth for entry in archive.active)
        return None if open_ended else "max_depth"

    def converged(self, archive: Archive, span: float) -> bool:
        generations = math.ceil(self.info.settings.candidates / self.generation_size())
        tolerance = self._options.epsilon * orchestrator.score_range(archive, span)
        usual = orchestrator.effective_patience(self._options.patience, generations)
        return orchestrator.stale_generations(archive, tolerance) >= patience(archive, usual, span)

    async def survey(self, desk: Desk, start: Entry) -> list[Probe]:
        draws = range(1, _GUARD_DRAWS) if self._options.regression_guard else ()
        tasks = desk.scoreboard.tasks
        return [p for draw in draws for p in await desk.probe(start.candidate, tasks, draw)]

    async def propose(self, desk: Desk) -> Proposal:
        options = self._options
        position, child = divmod(desk.slot, options.beam_candidates)
        parent = orchestrator.choose_parents(desk, options, self._parents())[position]
        focus = None
        if options.consolidate:
            focus = orchestrator.choose_focus(desk, options, self.generation_size())

        proposal = Proposal()

        async def read(reply: str) -> None:
            nonlocal proposal
            python = options.code_library and self.info.settings.run_code
            bash = python and self.info.grader.language == "bash"
            injection = read_injection(reply, parent.candidate, python=python, bash=bash)
            await drop_broken_functions(desk, injection, parent.candidate)
            proposal = _child_of(parent, injection, desk.number)
            if proposal.design and not focus:
                await refuse_crashing(desk, proposal.design)

        prompt = Omega(self.info, options, desk, parent, focus).prompt
        temperature = orchestrator.temperature(options, desk.generation, child)
        try:
            tries = 1 if self.info.settings.exhaustive else 2
            await consult(desk, prompt, read, tries=tries, room=ROOM, temperature=temperature)
        except Invalid as invalid:
            # A hook that fails only adds nothing, so its layer is kept, and the next Omega is told.
            if proposal.design is None:
                return Proposal(parent_id=parent.id, shown=[parent.id], rejection=invalid.rejection)
        if focus:  # With nothing added, this is a plain new draw of the parent.
            design = proposal.design or parent.proposed.design
            probes = await desk.probe(design.candidate, [focus])
            return replace(proposal, design=design, focus=focus.id, probes=probes)
        if proposal.design and not await self._clears_gate(desk, parent, proposal.design.candidate):
            return replace(
                proposal, rejection=("gate", "it fell below its parent on every gate task")
            )
        return proposal

    def _parents(self) -> int:
        return self._options.beam_width or self.info.settings.workers

    async def _clears_gate(self, desk: Desk, parent: Entry, child: Candidate) -> bool:
        """Racing's first block does this job, so only the published protocol has a gate."""
        if not self.info.settings.exhaustive or desk.entry_of(child):
            return True
        tasks, before = desk.scoreboard.tasks, desk.task_means(parent)
        size = orchestrator.gate_size(self._options.gate_tasks, depth_of(parent) + 1, len(tasks))
        for task in desk.random("gate").sample(tasks, size):
            least = before.get(task.id, -math.inf) - self._options.gate_margin
            if all(probe.score >= least for probe in await desk.probe(child, [task])):
                return True
        return not size


def _child_of(parent: Entry, injection: Injection, number: int) -> Proposal:
    if injection.is_empty:
        detail = " ".join(injection.notes) or "the reply had no hook, function or rollback"
        return Proposal(parent_id=parent.id, shown=[parent.id], rejection=("empty", detail))
    design = Design(
        name=f"Stack {number}, depth {depth_of(parent) + 1}",
        rationale=injection.rationale,
        candidate=injection.applied_to(parent.candidate),
    )
    return Proposal(
        design, parent.id, [parent.id], notes=injection.notes, rolled_back=injection.rollbacks
    )
