"""Reading a meta-agent's reply as a design, and showing a design to it."""

from evolog.canonical import canonical_json
from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate, Design
from evolog.methods.edits import from_blocks
from evolog.methods.proposing import Invalid, presented, program_in, refuse_frozen
from evolog.text import json_objects


def read_design(reply: str, info: RunInfo, default_name: str, parent: Candidate) -> Design:
    """A program keeps its parent's texts, profiles and tools, which it may still refer to."""
    if program := program_in(reply):
        return presented(
            reply, parent.revised(program=program, blocks=None, layers=()), default_name
        )
    for found in json_objects(reply):
        if "program" in found or "block" in found:
            refuse_frozen(found)
            return Design(
                name=str(found.get("name") or default_name)[:80],
                rationale=str(found.get("thought") or "")[:1500],
                candidate=from_blocks(found.get("program", found), info),
            )
    raise Invalid(
        'it holds neither a JSON object with a "program" nor a fenced python block that '
        "defines solve"
    )


def show(candidate: Candidate) -> str:
    if candidate.blocks:
        return canonical_json(candidate.blocks).decode()
    return f"```python\n{candidate.program.strip()}\n```"
