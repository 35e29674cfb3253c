"""Reading a meta-agent's reply as a design, and showing a design to it."""

import re
from typing import Any

from pydantic import ValidationError

from evolog.canonical import canonical_json
from evolog.engine.method import RunInfo
from evolog.errors import describe
from evolog.events.candidates import Candidate, Design
from evolog.methods.proposing import Invalid, program_in, prose_in, refuse_frozen
from evolog.runtime import blocks
from evolog.runtime.compiler import compile_blocks
from evolog.text import json_objects

_NAME_LINE = re.compile(r"(?im)^\W{0,6}name\W{0,3}:[ \t*]*(.+?)[ \t*]*$")


def read_design(reply: str, info: RunInfo, default_name: str, parent: Candidate) -> Design:
    """A program keeps its parent's texts, profiles and tools, which it may still refer to."""
    if program := program_in(reply):
        prose = prose_in(reply)
        named = _NAME_LINE.search(prose)
        return Design(
            name=named[1][:80] if named else default_name,
            rationale=_NAME_LINE.sub("", prose, 1).strip(),
            candidate=parent.revised(program=program, blocks=None, layers=()),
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


def from_blocks(tree: Any, info: RunInfo) -> Candidate:
    try:
        block = blocks.BLOCKS.validate_python(tree)
    except ValidationError as error:
        raise Invalid(describe(error)) from None
    if (calls := blocks.cost(block)) > info.settings.task_calls:
        raise Invalid(f"it makes {calls} calls a task, and the cap is {info.settings.task_calls}")
    candidate = compile_blocks(block, answer_only=info.grader.bare_answers)
    if "choices=task.labels" in candidate.program and not info.suite.grader.labels:
        raise Invalid('these tasks have no labels, so "answer" cannot be "label"')
    return candidate


def show(candidate: Candidate) -> str:
    if candidate.blocks:
        return canonical_json(candidate.blocks).decode()
    return f"```python\n{candidate.program.strip()}\n```"
