"""Reading an optimizer's reply as a change to its parent."""

from collections.abc import Collection, Mapping
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError

from evolog.errors import ProgramFailed, describe
from evolog.events.base import Frozen
from evolog.events.candidates import Candidate, Design, Profile, ToolDefinition
from evolog.methods.proposing import Invalid, program_in, prose_in, refuse_frozen
from evolog.runtime.organisation import CREATE_TOOL, Name
from evolog.runtime.programs import functions_in, parse
from evolog.runtime.tools import dependencies
from evolog.text import fenced_blocks, json_objects

T = TypeVar("T")


class _Change(Frozen):
    modification: str | None = None
    prompts: dict[Name, str | None] | None = None
    profiles: dict[Name, Profile | None] | None = None
    tools: Annotated[tuple[ToolDefinition, ...], Field(max_length=50)] | None = None
    remove_tools: tuple[str, ...] = ()


def read_change(reply: str, parent: Candidate, name: str, base_tools: Collection[str]) -> Design:
    program = program_in(reply)
    parts = [body for kind, body in fenced_blocks(reply) if kind == "json"]
    if not (program or parts):
        raise Invalid("it has no fenced python block that defines solve, and no fenced json block")
    found = next(json_objects(parts[-1]), None) if parts and parts[-1].strip() != "{}" else {}
    if found is None:
        raise Invalid("its json block is not one valid JSON object")
    refuse_frozen(found)
    try:
        change = _Change.model_validate(found)
    except ValidationError as error:
        raise Invalid(describe(error)) from None
    tools = {tool.name: tool for tool in (*parent.tools, *(change.tools or ()))}
    update: dict[str, object] = {
        "prompts": _merged(parent.prompts, change.prompts),
        "profiles": _merged(parent.profiles, change.profiles),
        "tools": tuple(tool for name, tool in tools.items() if name not in change.remove_tools),
    }
    candidate = parent.revised(**update | ({"program": program, "blocks": None} if program else {}))
    _check_references(candidate, base_tools)
    rationale = (change.modification or prose_in(reply))[:1500]
    return Design(name=name, rationale=rationale, candidate=candidate)


def _merged(old: Mapping[str, T], new: Mapping[str, T | None] | None) -> dict[str, T]:
    """What is left out stays, and what is null goes."""
    return {name: part for name, part in {**old, **(new or {})}.items() if part is not None}


def _check_references(candidate: Candidate, base_tools: Collection[str]) -> None:
    known = set(base_tools)
    for tool in candidate.tools:
        if tool.name in (*known, CREATE_TOOL):
            raise Invalid(f"there already is a tool named {tool.name}")
        if missing := sorted(dependencies(tool) - known):
            raise Invalid(f"the tool {tool.name} needs {', '.join(missing)}, which must come first")
        _require_function(tool.source, "run", f"the tool {tool.name}")
        known.add(tool.name)
    for name, profile in candidate.profiles.items():
        if missing := sorted(set(profile.tools) - known - {CREATE_TOOL}):
            raise Invalid(f"the profile {name} has tools that do not exist: {', '.join(missing)}")
        _require_function(profile.program, "act", f"the profile {name}")


def _require_function(source: str | None, function: str, owner: str) -> None:
    try:
        if source and function not in functions_in(parse(source)):
            raise Invalid(f"the code of {owner} does not define {function}")
    except ProgramFailed as failure:
        raise Invalid(f"in {owner}: {failure}") from None
