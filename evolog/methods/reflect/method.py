"""One proposal: choose a parent, show its failures, and answer the proposer until it has a draft."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import MappingProxyType

from evolog.engine.desk import Desk
from evolog.engine.method import Method, Proposal, RunInfo
from evolog.events.candidates import Design
from evolog.events.decisions import ProposalRejected
from evolog.events.models import LOCAL_PREFIX
from evolog.methods import briefing, proposing
from evolog.methods.edits import propose_edit
from evolog.methods.proposing import Crashes, Invalid, NoReply, render
from evolog.methods.reflect.parents import choose_parent, complement_of
from evolog.methods.reflect.starts import cheap_starts
from evolog.methods.reflect.study import FAILURES_WANTED, Results, Study, source_of
from evolog.models.chat import Message
from evolog.projections.archive import Archive, Entry
from evolog.runtime.calls import Unusable
from evolog.runtime.candidates import candidate_id
from evolog.text import clip, fenced_blocks

_TURNS = 4
_ROOM = 40_000
_PATIENCE = 3
"""Generations in which no proposal takes the lead."""
_SOLVED_TASKS_SHOWN = 60
_TRIAL_MISSES, _TRIAL_HITS = 6, 2
_LEAST_PROMPT_LIMIT = 4000
_PLACEHOLDER = re.compile(r"\{\{\s*[\w.]+\s*\}\}|\$?\{[A-Za-z_][\w.]*\}|%\(\w+\)s")
# Proposers that work at once see the same evidence, so each is pointed another way.
_ANGLES = (
    "Make the change that the evidence most clearly calls for.",
    "Another proposer is making the most obvious change, so try a different idea.",
)


class Reflect(Method):
    defaults = MappingProxyType({"candidates": 10, "workers": 2, "train_frac": 0.25})
    proposer_calls = (1, _TURNS)
    first_start_is_baseline = reads_train_only = can_search_a_prompt = True
    example_splits = ("train", "validation")
    steps_before_proposing = 5

    def seeds(self) -> list[Design]:
        return list(cheap_starts(self.info))

    def starts(self, given: Sequence[Design]) -> Sequence[Design]:
        """Whoever brings a prompt or an agent wants that improved, and not replaced."""
        return given if self.info.prompt is not None or self.info.agent else [*given, *self.seeds()]

    def converged(self, archive: Archive, span: float) -> bool:
        leader = archive.best
        assert leader and leader.standing and archive.split
        is_perfect = leader.standing.mean == span == 1 and leader.standing.tasks == len(
            archive.split.validation
        )
        if is_perfect and archive.proposals and self.info.settings.objective == "score":
            return True
        born = leader.proposed.origin.generation if leader.proposed.origin else 0
        # A proposal takes a generation or two of racing to show itself.
        contested = any(entry.state == "racing" and not entry.is_start for entry in archive.active)
        return (
            archive.generation - born >= _PATIENCE
            and not contested
            and self.info.settings.objective == "score"
        )

    async def propose(self, desk: Desk) -> Proposal:
        if (
            self.info.models.find("proposer").name.startswith(LOCAL_PREFIX)
            and self.info.prompt is None
        ):
            return await propose_edit(desk, self.info)
        parent, study = choose_parent(desk, self.info), Study(self.info, desk)
        session = _Session(self.info, desk, study, parent, await study.find_failures(parent))
        design, rejection = None, None
        try:
            design = await session.converse()
        except Invalid as invalid:
            rejection = invalid.rejection
        own = study.probes.pop(candidate_id(design.candidate), []) if design else []
        shown = [entry.id for entry in desk.measured]
        return Proposal(design, parent.id, shown, rejection, probes=own, other_probes=study.probes)


@dataclass
class _Session:
    info: RunInfo
    desk: Desk
    study: Study
    parent: Entry
    results: Results
    """The parent's, on train tasks."""

    async def converse(self) -> Design:
        """Raises `Invalid` if the turns run out without a draft that works."""
        room, usable = _ROOM, None
        messages: list[Message] = [{"role": "user", "content": self._briefing(room)}]
        while True:
            turns_left = _TURNS - 1 - len(messages) // 2
            try:
                reply = await proposing.ask_proposer(self.desk, messages)
            except Unusable as unusable:
                if not proposing.is_too_long(unusable, room):
                    if usable:
                        return usable
                    raise NoReply(str(unusable)) from None
                room //= 3
                messages[0] = {"role": "user", "content": self._briefing(room)}
                continue
            try:
                outcome = await self._answer(reply, may_ask=turns_left > 0)
            except Invalid as invalid:
                usable = (isinstance(invalid, Crashes) and invalid.usable) or usable
                if not turns_left:
                    if usable:
                        return usable
                    raise
                outcome = f"That cannot be used: {self.study.readable(str(invalid))}"
            if isinstance(outcome, Design):
                return outcome
            last = "This is your last reply, so give the finished draft alone."
            closing = last if turns_left == 1 else f"You have {turns_left} replies left."
            answer = f"{clip(outcome, room // 2)}\n\n{closing}"
            messages += [
                {"role": "assistant", "content": reply},
                {"role": "user", "content": answer},
            ]

    async def _answer(self, reply: str, *, may_ask: bool) -> Design | str:
        """The finished draft, or what the proposer asked to see."""
        asked = {label.lower(): text for label, text in fenced_blocks(reply) if may_ask}
        answers = [await self.study.look_up(asked["look"])] if "look" in asked else []
        if answers and "trial" not in asked:
            return answers[0]
        draft = self._read(reply)
        await self._check(draft)
        tasks = self.study.named_tasks(asked.get("trial", "")) or [
            *self.study.misses(self.results)[:_TRIAL_MISSES],
            *self.study.hits(self.results)[:_TRIAL_HITS],
        ]
        results = await self.study.run(draft.candidate, tasks)
        if "trial" not in asked:
            parents_crashes = {task for task, probe in self.results.items() if not probe.scored}
            probes = (p for p in results.values() if p.task_id not in parents_crashes or p.scored)
            proposing.refuse_crashes(draft, [self.study.trace(draft.candidate, p) for p in probes])
            return draft
        before = await self.study.run(self.parent.candidate, tasks)
        misses = (
            self.study.transcript(draft.candidate, results[t.id])
            for t in self.study.misses(results)
        )
        return "\n\n".join(
            [*answers, f"Against its parent, {self.study.difference(before, results)}.", *misses]
        )

    def _read(self, reply: str) -> Design:
        candidate, blocks = self.parent.candidate, fenced_blocks(reply)
        names = list(candidate.prompts)
        # Where there is only one prompt, its block needs no name.
        labels = {f"prompt:{name}": name for name in names} | dict.fromkeys(
            ["prompt"] * (len(names) == 1), "".join(names)
        )
        prompts = {labels[label]: text.strip() for label, text in blocks if label in labels}
        program = proposing.program_in(reply) if self.info.prompt is None else None
        if not (program or prompts):
            wanted = (
                "`python` block that defines solve"
                if self.info.prompt is None
                else "`prompt` block"
            )
            raise Invalid(f"it holds no fenced {wanted}")
        changes = {"program": program, "blocks": None} if program else {}
        revised = candidate.revised(prompts=candidate.prompts | prompts, **changes)
        return proposing.presented(reply, revised, f"Proposal {self.desk.number}")

    async def _check(self, draft: Design) -> None:
        for name, original in self._originals().items():
            text = draft.candidate.prompts[name]
            if lost := set(_PLACEHOLDER.findall(original)) ^ set(_PLACEHOLDER.findall(text)):
                raise Invalid(
                    f"a prompt must have the same placeholders as before, and these differ: {', '.join(sorted(lost))}"
                )
            if not 0 < len(text) <= _limit(original):
                raise Invalid(
                    f"the prompt has {len(text):,} characters, and may have 1 to {_limit(original):,}"
                )
        await proposing.refuse_unloadable(self.desk, draft.candidate)
        proposing.refuse_duplicate(self.desk, draft.candidate)
        if not self.info.suite.problems and self.desk.copies_validation(draft.candidate):
            raise Invalid(
                "it holds the text of tasks that candidates are ranked on. State rules instead"
            )

    def _originals(self) -> dict[str, str]:
        """The user's own prompts, which they will paste back into their code."""
        if self.info.prompt is not None:
            return {"system": self.info.prompt}
        return self.info.agent.prompts if self.info.agent else {}

    def _briefing(self, room: int) -> str:
        info, desk, study, parent = self.info, self.desk, self.study, self.parent
        study.forget_what_was_shown()
        misses, hits = study.misses(self.results), study.hits(self.results)
        shown = [*misses[: FAILURES_WANTED + 2], *hits[:1]]
        transcripts = (study.transcript(parent.candidate, self.results[task.id]) for task in shown)
        solved = (
            f"{study.names[task.id]}: {clip(task.text, 400)!r}"
            + briefing.describe_reference(info, task, 200).replace("\nReference:", " ->")
            for task in study.tasks[:_SOLVED_TASKS_SHOWN]
            if task not in shown
        )
        return render(
            __package__,
            "prompts/reflect.md",
            tasks=briefing.describe_tasks(info, desk, samples=0),
            solved="\n".join(proposing.within(room // 8, solved)),
            medium=self._medium(),
            tried="\n".join(proposing.within(room // 5, self._tried())),
            parent=f"{parent.name} ({parent.id[:8]})",
            source=source_of(info, parent.candidate),
            results="\n".join(
                filter(None, [briefing.describe_breakdown(desk, parent), self._last_change()])
            ),
            counts=f"It fell short on {len(misses)} of the {len(self.results)} train tasks that it has met.",
            transcripts="\n".join(proposing.within(room // 2, transcripts)),
            complement=self._complement(room // 8),
            last_task=len(study.tasks),
            turns=_TURNS,
            angle=_ANGLES[desk.slot % len(_ANGLES)],
            block="prompt" if info.prompt is not None else "python",
        )

    def _medium(self) -> str:
        rules = [
            f"The prompt `{name}` may have up to {_limit(text):,} characters"
            + (
                f", and must keep {', '.join(kept)}."
                if (kept := sorted(set(_PLACEHOLDER.findall(text))))
                else "."
            )
            for name, text in self._originals().items()
        ]
        if self.info.prompt is not None:
            return "\n\n".join([render(__package__, "prompts/prompt.md"), *rules])
        if self.parent.candidate.prompts:
            rules.append(
                "To rewrite one of `prompts`, give it whole in a fenced block marked `prompt:NAME`. The program may then be left out."
            )
        return "\n\n".join([briefing.describe_host(self.info, self.desk), *rules])

    def _tried(self) -> list[str]:
        desk = self.desk
        ranked = sorted(desk.measured, key=lambda entry: -desk.outlook(entry))
        lines = [
            f"- {entry.id[:8]} {entry.name}{f', from {entry.parent_id[:8]}' if entry.parent_id else ''}: "
            f"{briefing.describe_standing(desk, entry)}. {clip(entry.proposed.design.rationale, 400)}"
            for entry in ranked
        ]
        rejected = [p for p in desk.archive.proposals if isinstance(p, ProposalRejected)][-3:]
        lines += (f"- A proposal was rejected: {clip(p.detail, 200)}" for p in rejected)
        return list(map(self.study.readable, lines))

    def _last_change(self) -> str:
        if not (older := self.desk.archive.entries.get(self.parent.parent_id or "")):
            return ""
        moves = self.desk.changes(self.parent).values()
        return (
            f"Against its own parent, {older.id[:8]}, it gained {sum(m > 0 for m in moves)} of {len(moves)} ranked tasks and lost "
            f"{sum(m < 0 for m in moves)}; {self.study.difference(self.study.known(older), self.results)}."
        )

    def _complement(self, room: int) -> str:
        if not (found := complement_of(self.desk, self.parent)):
            return ""
        other, wins, losses = found
        return (
            f"## A candidate with other strengths\n\n{other.name} ({other.id[:8]}) wins {wins} ranked tasks that the "
            f"parent loses, and loses {losses} that it wins. A merger of the two may beat both.\n\n"
            + clip(source_of(self.info, other.candidate), room)
        )


def _limit(original: str) -> int:
    return max(_LEAST_PROMPT_LIMIT, 2 * len(original))
