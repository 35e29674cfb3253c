"""The user's grader, tools and agent: what the log says of them, and finding them again."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

import orjson
from pydantic import JsonValue
from pydantic_core import to_json

from evolog import user_code
from evolog.bridge.user_agent import GivenAgent
from evolog.errors import BadInput, Catchable
from evolog.events.tasks import GraderSpec
from evolog.keys import without_keys
from evolog.runtime.host import HostTool
from evolog.runtime.organisation import CREATE_TOOL
from evolog.runtime.tools import BUILT_IN
from evolog.text import clip, well_formed
from evolog.trust import trust
from evolog.user_code import Function

Reference = str | Function
"""A function, or its name as `file.py:function`."""


@dataclass
class HostCode:
    grader_spec: GraderSpec | None = None
    grader: Function | None = None
    tools: dict[str, HostTool] = field(default_factory=dict)
    grader_path: str | None = None
    tool_paths: tuple[str, ...] = ()
    agent: GivenAgent | None = None

    @classmethod
    def load(
        cls,
        grader: Reference | None = None,
        tools: Sequence[Reference] = (),
        agent: GivenAgent | None = None,
    ) -> Self:
        tools = [tools] if isinstance(tools, str) or callable(tools) else tools
        paths = tuple(user_code.absolute(tool) for tool in tools if isinstance(tool, str))
        for path in paths:
            trust(path)
        code, loader = cls(tool_paths=paths, agent=agent), user_code.Loader()
        if isinstance(grader, str) and ":" not in grader and not grader.endswith(".py"):
            code.grader_spec = GraderSpec(name=grader.lower())
        elif grader is not None:
            code.grader = loader.function(grader)
            name = f"function:{_name(code.grader)}"
            if isinstance(grader, str):
                name, code.grader_path = Path(grader).name, user_code.absolute(grader)
                trust(code.grader_path)
            code.grader_spec = GraderSpec(
                name=name,
                source_hash=user_code.source_hash(grader),
                imports_hash=user_code.imports_hash(user_code.file_of(grader)),
            )
        for function in map(loader.function, tools):
            name = _name(function)
            if not name.isidentifier() or name in (*BUILT_IN, CREATE_TOOL, *code.tools):
                raise BadInput(f"A tool cannot be named {name}. Define it under another name.")
            code.tools[name] = _tool(function)
        return code

    def tool_descriptions(self) -> dict[str, str]:
        return {name: tool.description for name, tool in self.tools.items()}

    def require_tools(self, names: Mapping[str, str]) -> None:
        if missing := [name for name in names if name not in self.tools]:
            raise BadInput(
                f"This needs your tools {', '.join(missing)}. Give each with --tool "
                "file.py:function, or as tools=[...] in Python."
            )
        self.tools = {
            name: self.tools[name]._replace(description=text) for name, text in names.items()
        }


def _name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _tool(function: Function) -> HostTool:
    async def run(arguments: dict[str, JsonValue]) -> JsonValue:
        try:
            result = await user_code.call(function, **arguments)
            value: JsonValue = orjson.loads(
                to_json(result, fallback=_plain, inf_nan_mode="strings")
            )
        except Exception as error:  # The model chose the arguments, so it is told.
            raise Catchable(clip(well_formed(f"{type(error).__name__}: {error}"), 2000)) from error
        return cast(JsonValue, without_keys(value))

    return HostTool(f"{inspect.signature(function)} {inspect.getdoc(function) or ''}".strip(), run)


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
