"""The continual protocol: tasks are met in order, and members carry notes from one to the next.

The call that writes the notes sees the task and the result, but never a reference or a score.
"""

from typing import Any

from evolog.canonical import canonical_json
from evolog.events.tasks import Task
from evolog.models.chat import Request, conversation
from evolog.runtime.calls import Caller, CallScope, Unusable
from evolog.runtime.host import Runtime
from evolog.runtime.organisation import ROOT
from evolog.text import clip, json_objects

MAX_MEMORY_CHARACTERS = 4000

_PROMPT = """\
A team has just finished a task, and will go on to others like it.

The task:
{prompt}

What the team did:
{steps}

Its result, which may be wrong:
{result}

Its members, with the notes each has kept so far:
{memories}

Decide whose notes are worth keeping, and rewrite them to help with later tasks. Keep methods and \
pitfalls, not the details of this task. Reply with one JSON object:
{{"retain": ["root", ...], "memories": {{"root": "...", ...}}}}"""


async def remember(
    runtime: Runtime, task: Task, steps: list[Any], result: str, memories: dict[str, str]
) -> dict[str, str]:
    """The notes after one more task. If the model gives none, the old ones stay."""
    spawned = [step["member"] for step in steps if step["ability"].startswith("spawn")]
    known = {name: memories.get(name, "") for name in (ROOT, *memories, *spawned)}
    prompt = _PROMPT.format(
        prompt=clip(task.text, 4000),
        steps=clip(canonical_json(steps).decode(), 4000),
        result=clip(result, 4000),
        memories=canonical_json(known).decode(),
    )
    calls = CallScope(runtime.effects, f"memory:{task.id}", Caller("solver", "memory"))
    try:
        reply = await calls.ask(Request(conversation(prompt)))
    except Unusable:
        return memories
    return _revised(known, reply, runtime.rules.members) or memories


def _revised(known: dict[str, str], reply: str, most_members: int) -> dict[str, str] | None:
    for found in json_objects(reply):
        retain, notes = found.get("retain"), found.get("memories")
        if isinstance(retain, list) and isinstance(notes, dict):
            kept = [name for name in known if name == ROOT or name in retain][:most_members]
            return {n: str(notes.get(n, known[n]))[:MAX_MEMORY_CHARACTERS] for n in kept}
    return None
