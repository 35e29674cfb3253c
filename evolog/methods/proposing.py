"""What every method needs to talk to its proposer: templates, retries, and shared wording."""

import re
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any, TypeVar

from evolog.engine.desk import Desk, Trace
from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate
from evolog.events.decisions import Rejection
from evolog.models.chat import Request, conversation
from evolog.projections.archive import Entry
from evolog.runtime.calls import Unusable
from evolog.runtime.candidates import FROZEN
from evolog.runtime.programs import MAX_PROGRAM_CHARACTERS
from evolog.sandbox.monty import MEMORY_LIMIT_MB, TIME_LIMIT_S
from evolog.text import clip, fenced_blocks

T = TypeVar("T")

ROOM = 80_000
"""Characters of evidence in a prompt, until the proposer's context proves smaller."""
_LEAST_ROOM = 1500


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


def render(package: str, name: str, /, **values: object) -> str:
    """A text file of the package, with its `$names` filled in and no gaps left by empty ones."""
    template = packaged_text(package, name)
    empty = [key for key, value in values.items() if value == ""]
    text = re.sub(rf"(?m)^\$({'|'.join(empty)})\n\n?", "", template) if empty else template
    return Template(text).substitute(values).strip()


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
            reply = await desk.proposer.ask(
                Request(conversation(prompt(room) + correction), **options)
            )
            return await read(reply)
        except Unusable as unusable:
            if unusable.problem in ("too_long", "unanswered") and room > _LEAST_ROOM:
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


def program_in(reply: str) -> str | None:
    """The last fenced Python block that defines `solve`."""
    blocks = [body for kind, body in fenced_blocks(reply) if kind.lower() in ("python", "py", "")]
    programs = [body for body in blocks if re.search(r"(?m)^(async +)?def +solve\b", body)]
    return f"{programs[-1].strip()}\n" if programs else None


def prose_in(reply: str) -> str:
    """What a reply says before its first code block."""
    return clip(reply.partition("```")[0].strip(), 1500)


def refuse_frozen(fields: Iterable[str]) -> None:
    if frozen := sorted(FROZEN.intersection(fields)):
        raise Invalid(f"{', '.join(frozen)}: this is L0_FROZEN, and no proposal can change it")


async def refuse_unloadable(desk: Desk, candidate: Candidate) -> None:
    if len(candidate.model_dump_json()) > 2 * MAX_PROGRAM_CHARACTERS:
        raise Invalid("the design is too large; make it much shorter")
    if error := await desk.load_error(candidate.program):
        raise Invalid(error)


def refuse_duplicate(desk: Desk, candidate: Candidate) -> None:
    if twin := desk.entry_of(candidate):
        raise Duplicate(f"it is the same as {twin.id} ({twin.name}), which is already scored")


def describe_tasks(info: RunInfo, desk: Desk) -> str:
    samples = desk.runtime.examples.first(2) or [(desk.scoreboard.tasks[0].prompt, "")]
    shown = [
        f"<sample>\n{clip(prompt, 1500)}\n</sample>" + _reference(info, answer)
        for prompt, answer in samples
    ]
    # An agent that works in the task's environment hands in no answer.
    told = "" if info.agent and info.grader.tools else info.grader.answer_format
    layout = told and f"A solver is told: {clip(told, 3000)}"
    return "\n\n".join(filter(None, [info.suite.description, *shown, layout]))


def describe_host(info: RunInfo, desk: Desk) -> str:
    """The manual for writing programs, with only what this run offers."""
    offers = [
        info.agent
        and "- `await agent(prompt, prompts)`: runs the user's own agent, which is the thing to "
        "improve, and returns its answer. `prompts` is the dict of its named prompts: wherever it "
        "would send one, the model gets your text instead. Its model calls count as yours, and it "
        "raises RuntimeError if it fails.",
        desk.runtime.examples.first(1)
        and "- `examples(count, near=None)`: solved (prompt, answer) pairs, fit for `history`. "
        "With `near=task.prompt`, the most similar ones.",
        info.settings.run_code
        and '- `await run_code(source, stdin="")`: runs full Python without a network. Returns a '
        'dict of "stdout", "stderr" and "error" (None on success).',
        info.suite.problems
        and '- `await attempt(reply)`: grades a solution. Returns a dict of "score", "feedback" '
        'and "crashed".',
        *(f'- `await call_tool("{name}", {{...}})`: {text}' for name, text in info.tools.items()),
        info.tools
        and '- `(await run_agent("root"))["text"]`: an agent works on the task with those tools.',
    ]
    return render(
        __package__,
        "prompts/host.md",
        offers="\n".join(offer for offer in offers if isinstance(offer, str)),
        calls=info.settings.task_calls,
        seconds=TIME_LIMIT_S,
        megabytes=MEMORY_LIMIT_MB,
    )


def describe_standing(desk: Desk, entry: Entry) -> str:
    if (standing := entry.standing) is None:
        return "not ranked yet"
    everything = len(desk.scoreboard.tasks)
    text = f"score {desk.outlook(entry):.3f}"
    if not desk.scoreboard.race.exhaustive or standing.tasks < everything:
        text += f" expected, measured {standing.mean:.3f} on {standing.tasks} of {everything} tasks"
    text += f", 95% interval {standing.low:.3f} to {standing.high:.3f}"
    text += f", {standing.calls_per_task:.1f} calls a task"
    if standing.failed or standing.unusable:
        text += f", {standing.failed + standing.unusable} of {standing.episodes} episodes failed"
        text += f", the first with: {clip(desk.first_error(entry), 400)}"
    return text


def describe_trace(info: RunInfo, trace: Trace, room: int = 3000) -> str:
    lines = [
        f"<episode score={trace.episode.score:g}>",
        f"Task: {clip(trace.task.prompt, room // 3)}" + _reference(info, trace.task.answer),
        trace.result and f"Result: {clip(trace.result, room // 3)}",
        trace.feedback and f"Feedback: {clip(trace.feedback, room // 3)}",
        "</episode>",
    ]
    return "\n".join(filter(None, lines))


def sample_misses(desk: Desk, entry: Entry, count: int) -> list[Trace]:
    """Some of a candidate's episodes that fell short, each on another task."""
    misses = list({miss.task.id: miss for miss in desk.misses(entry)}.values())
    drawn = desk.random(f"misses of {entry.id}").sample(misses, min(count, len(misses)))
    return [desk.trace(entry.id, miss.task, miss.repeat) for miss in drawn]


def within(room: int, parts: Iterable[str]) -> list[str]:
    """The leading parts that fit in the room, and at least some of the first."""
    kept: list[str] = []
    for part in parts:
        if len(part) > room:
            return kept or [clip(part, room)]
        kept.append(part)
        room -= len(part)
    return kept


def _reference(info: RunInfo, answer: str) -> str:
    # A reference solution to a coding task would only be copied.
    return f"\nReference: {clip(answer, 300)}" if answer and not info.grader.language else ""


@cache
def packaged_text(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")
