"""What every method needs to talk to its proposer: templates, retries, and checks of a draft."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any, TypeVar

from evolog.engine.desk import Desk, Trace
from evolog.events.candidates import Candidate, Design
from evolog.events.decisions import Rejection
from evolog.models.chat import Message, Request, conversation, with_images
from evolog.runtime.calls import Unusable
from evolog.runtime.candidates import FROZEN
from evolog.runtime.programs import MAX_PROGRAM_CHARACTERS
from evolog.text import clip, fenced_blocks

T = TypeVar("T")

ROOM = 80_000
"""Characters of evidence in a prompt, until the proposer's context proves smaller."""
_LEAST_ROOM = 1500
_NAME_LINE = re.compile(r"(?im)^\W{0,6}name\W{0,3}:[ \t*]*(.+?)[ \t*]*$")


class Invalid(Exception):
    """A proposer's reply cannot be used. The message is written for the proposer."""

    reason: Rejection = "invalid"

    @property
    def rejection(self) -> tuple[Rejection, str]:
        return self.reason, str(self)


class Duplicate(Invalid):
    reason = "duplicate"


class NoReply(Invalid):
    reason = "unusable"


class Crashes(Invalid):
    def __init__(self, message: str, draft: Design, *, always: bool) -> None:
        super().__init__(message)
        self.usable = None if always else draft
        """The draft, if it works on some tasks, for when no repair comes."""


def render(package: str, name: str, /, **values: object) -> str:
    """A text file of the package, with its `$names` filled in and no gaps left by empty ones."""
    template = packaged_text(package, name)
    empty = [key for key, value in values.items() if value == ""]
    text = re.sub(rf"(?m)^\$({'|'.join(empty)})\n\n?", "", template) if empty else template
    return Template(text).substitute(values).strip()


async def ask_proposer(desk: Desk, messages: list[Message], **options: Any) -> str:
    """The first message takes the desk's images, unless the proposer cannot see."""
    if desk.images:
        try:
            illustrated = [with_images(messages[0], desk.images), *messages[1:]]
            return await desk.proposer.ask(Request(illustrated, **options))
        except Unusable as unusable:
            if unusable.problem not in ("rejected", "too_long"):
                raise
    return await desk.proposer.ask(Request(messages, **options))


async def consult(
    desk: Desk,
    prompt: Callable[[int], str],
    read: Callable[[str], Awaitable[T]],
    *,
    tries: int,
    room: int = ROOM,
    **options: Any,
) -> T:
    """Ask until `read` accepts a reply, each time saying what was wrong. Raises `Invalid`.

    `prompt` is given the room for evidence, which shrinks if the proposer's context is too small.
    """
    correction = ""
    while True:
        reply = ""
        try:
            reply = await ask_proposer(desk, conversation(prompt(room) + correction), **options)
            return await read(reply)
        except Unusable as unusable:
            if is_too_long(unusable, room):
                room //= 3
                continue
            error: Invalid = NoReply(str(unusable))
        except Invalid as invalid:
            error = invalid
        tries -= 1
        if not tries:
            raise error
        shown = clip(reply, room // 8) or "(nothing usable)"
        correction = "\n\n" + render(__package__, "prompts/retry.md", reply=shown, error=error)


def is_too_long(unusable: Unusable, room: int) -> bool:
    """Whether a prompt with less evidence in it may get a reply."""
    return unusable.problem in ("too_long", "unanswered") and room > _LEAST_ROOM


def program_in(reply: str) -> str | None:
    """The last fenced Python block that defines `solve`."""
    blocks = [body for kind, body in fenced_blocks(reply) if kind.lower() in ("python", "py", "")]
    programs = [body for body in blocks if re.search(r"(?m)^(async +)?def +solve\b", body)]
    return f"{programs[-1].strip()}\n" if programs else None


def prose_in(reply: str) -> str:
    """What a reply says before its first code block."""
    return clip(reply.partition("```")[0].strip(), 1500)


def presented(reply: str, candidate: Candidate, default_name: str) -> Design:
    """A candidate with the name and the reasons that its reply gives."""
    named = _NAME_LINE.search(prose := prose_in(reply))
    rationale = _NAME_LINE.sub("", prose, 1).strip()
    return Design(
        name=named[1][:80] if named else default_name, rationale=rationale, candidate=candidate
    )


def refuse_frozen(fields: Iterable[str]) -> None:
    if frozen := sorted(FROZEN.intersection(fields)):
        raise Invalid(f"{', '.join(frozen)}: this is L0_FROZEN, and no proposal can change it")


async def refuse_unloadable(desk: Desk, candidate: Candidate) -> None:
    if len(candidate.model_dump_json()) > 2 * MAX_PROGRAM_CHARACTERS:
        raise Invalid("the design is too large; make it much shorter")
    if error := await desk.load_error(candidate.program):
        raise Invalid(error)


async def refuse_crashing(desk: Desk, draft: Design) -> None:
    """Run a draft on a few tasks. The published protocols do not, so --exhaustive does not."""
    if not (desk.scoreboard.race.exhaustive or desk.entry_of(draft.candidate)):
        # Where a start crashed too, the cause is likely one that no draft can repair.
        starts = (desk.scoreboard.raced(entry) for entry in desk.archive.starts)
        excused = {episode.task.id for raced in starts for episode in raced if not episode.scored}
        traces = await desk.try_out(draft.candidate)
        refuse_crashes(draft, [trace for trace in traces if trace.task.id not in excused])


def refuse_crashes(draft: Design, traces: Sequence[Trace]) -> None:
    """Only the candidate's own code counts. A solution that crashes is just a wrong answer."""
    errors = [
        t.feedback
        for t in traces
        if t.episode.outcome == "failed" and t.episode.failure != "solution"
    ]
    errors += (
        str(step["error"]) for t in traces for step in t.steps if _is_newest_hook(draft, step)
    )
    if errors:
        message = f"it failed on {len(errors)} of {len(traces)} tasks: {clip(errors[0], 1000)}"
        raise Crashes(message, draft, always=len(errors) >= len(traces))


def _is_newest_hook(draft: Design, step: Mapping[str, Any]) -> bool:
    return "error" in step and step.get("depth") == 1 + len(draft.candidate.layers)


def refuse_duplicate(desk: Desk, candidate: Candidate) -> None:
    if same := desk.entry_of(candidate):
        raise Duplicate(f"it is the same as {same.id} ({same.name}), which is already scored")


def within(room: int, parts: Iterable[str]) -> list[str]:
    """The leading parts that fit in the room, and at least some of the first."""
    kept: list[str] = []
    for part in parts:
        if len(part) > room:
            return kept or [clip(part, room)]
        kept.append(part)
        room -= len(part)
    return kept


@cache
def packaged_text(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")
