"""Proposals for a model too small to write a design: it changes one field, under a schema.

Such a model takes the first field it is offered and copies any value it is shown. So the fields
take turns, and only values that lead to a new candidate are on offer.
"""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from evolog.canonical import canonical_json
from evolog.engine.desk import Desk
from evolog.engine.method import Proposal, RunInfo
from evolog.errors import describe
from evolog.events.candidates import Candidate, Design
from evolog.methods.proposing import Duplicate, Invalid, consult, render
from evolog.models.formats import object_schema
from evolog.runtime import blocks
from evolog.runtime.compiler import compile_blocks
from evolog.text import clip, json_objects

_FIELDS: dict[str, tuple[str, list[Any]]] = {
    "examples": ("how many solved examples should it see first?", [2, 3, 4, 6]),
    "answer": (
        "should it reason, answer directly, or give a label?",
        ["direct", "label", "reasoned"],
    ),
    "pick": ("should its examples be the nearest ones or fixed?", ["nearest", "fixed"]),
    "instruction": ("what one short instruction should it be given?", []),
    "temperature": ("how freely should it sample?", [0.3, 0.7, 1.0]),
    "block": ("which structure should it have?", ["cot", "cot_sc", "reflexion", "step_back"]),
}
_SHARED = set(blocks.Solver.model_fields)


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


async def propose_edit(desk: Desk, info: RunInfo) -> Proposal:
    editable = [
        e for e in desk.measured if e.candidate.blocks and "children" not in e.candidate.blocks
    ]
    parent = max(editable, key=desk.outlook, default=None)
    current: dict[str, Any] = (parent and parent.candidate.blocks) or {"block": "cot"}
    parent_id = parent.id if parent else None

    def edited(field: str, value: object) -> Candidate:
        kept = {k: v for k, v in current.items() if field != "block" or k in _SHARED}
        candidate = from_blocks({**kept, field: value}, info)
        if desk.entry_of(candidate):
            raise Duplicate("that design has been tried")
        return candidate

    def offers(field: str) -> list[Any]:
        fresh = []
        for value in _FIELDS[field][1]:
            with suppress(Invalid):
                edited(field, value)
                fresh.append(value)
        return fresh

    names = [name for name in _FIELDS if name != "examples" or desk.runtime.examples.first(1)]
    turn = (desk.number - 1) % len(names)
    field = next(f for f in names[turn:] + names[:turn] if f == "instruction" or offers(f))
    values = offers(field)
    prompt = render(
        __package__,
        "prompts/edit.md",
        sample=clip((desk.train_tasks or desk.scoreboard.tasks)[0].text, 300),
        design=canonical_json(current).decode(),
        score=f"{desk.outlook(parent):.2f}" if parent else "an unknown amount",
        question=_FIELDS[field][0],
        field=field,
        options=f", set to one of {canonical_json(values).decode()}" if values else "",
    )

    async def read(reply: str) -> Design:
        value = next((found[field] for found in json_objects(reply) if field in found), None)
        name = clip(f"{field} = {value}", 60)
        why = f"{parent.name if parent else 'One call'}, with {name}."
        return Design(name=name, rationale=why, candidate=edited(field, value))

    choice = {"enum": values} if values else {"type": "string", "minLength": 10, "maxLength": 100}
    shown = [parent_id] if parent_id else []
    try:
        schema = object_schema({field: choice})
        design = await consult(
            desk, lambda _: prompt, read, tries=2, schema=schema, temperature=0.7
        )
    except Invalid as error:
        return Proposal(parent_id=parent_id, shown=shown, rejection=error.rejection)
    return Proposal(design, parent_id, shown)
