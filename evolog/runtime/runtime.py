"""Everything that the episodes of one run, or of one loaded bundle, have in common."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pydantic import JsonValue

from evolog.events.candidates import EpisodeRules
from evolog.events.models import Models
from evolog.events.tasks import Suite
from evolog.runtime.calls import Effects
from evolog.runtime.examples import Examples
from evolog.sandbox.confined import Confinement
from evolog.sandbox.monty import Interpreter
from evolog.tasks.graders import Grader

if TYPE_CHECKING:
    from evolog.runtime.host import Host

OwnAgent = Callable[["Host", str, Mapping[str, str]], Awaitable[str]]
"""Runs the user's agent within an episode, on a prompt and under named prompts."""


class HostTool(NamedTuple):
    """A tool that runs on the host. It may hold state, so its results are never shared."""

    description: str
    run: Callable[[dict[str, JsonValue]], Awaitable[JsonValue]]


@dataclass
class Runtime:
    effects: Effects
    interpreter: Interpreter
    confinement: Confinement
    suite: Suite
    grader: Grader
    models: Models
    rules: EpisodeRules
    examples: Examples
    tools: Mapping[str, HostTool] = field(default_factory=dict)
    agent: OwnAgent | None = None
    exhaustive: bool = False
    """No draw is shared between candidates, and every voter votes."""
    seed: int = 0
