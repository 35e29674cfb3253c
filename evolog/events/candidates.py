"""Candidates and their parts, and the bundle that freezes one."""

from typing import Annotated, Literal, Self, TypeVar

import orjson
from pydantic import AfterValidator, Field, JsonValue, model_validator

from evolog.canonical import canonical_json
from evolog.events.base import Frozen, added
from evolog.events.models import Models, ModelSettings
from evolog.events.tasks import Suite

NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"


T = TypeVar("T")


def _in_order(mapping: dict[str, T]) -> dict[str, T]:
    return dict(sorted(mapping.items(), key=lambda item: item[0]))


def _as_stored(arguments: dict[str, JsonValue]) -> JsonValue:
    try:
        stored: JsonValue = orjson.loads(canonical_json(arguments))
    except TypeError as error:
        raise ValueError(str(error)) from None
    return stored


# A bundle has its keys sorted, so a candidate must never be scored with them in another order.
Named = Annotated[dict[str, T], AfterValidator(_in_order)]
JsonType = Literal["string", "number", "integer", "boolean", "array", "object"]


class Profile(Frozen):
    """What a member of an organisation is for and what it may use."""

    objective: str
    capability: str = ""
    private_context: str = ""
    tools: tuple[str, ...] = ()
    reasoning: Literal["direct", "cot", "long-cot", "react", "tot", "got", "self-consistency"] = (
        "cot"
    )
    expected_output: str = ""
    stop_condition: str = ""
    program: str | None = None
    """Defines `async def act(member, evidence)`, which replaces the usual tool loop."""


class ToolStep(Frozen):
    """One call in a sequence. `{"$input": p}` and `{"$step": p}` are JSON Pointers."""

    tool: str
    arguments: Annotated[dict[str, JsonValue], AfterValidator(_as_stored)] = Field(
        default_factory=dict
    )


class ToolDefinition(Frozen):
    """A model-written tool: Python that defines `run(args)`, or a sequence of other tools."""

    name: str = Field(pattern=NAME_PATTERN)
    description: str
    parameters: Named[JsonType] = Field(default_factory=dict)
    """A name that ends in `?` is optional."""
    source: str | None = None
    steps: tuple[ToolStep, ...] = Field((), max_length=20)

    @model_validator(mode="after")
    def _has_one_implementation(self) -> Self:
        if bool(self.source) == bool(self.steps):
            raise ValueError("a tool has either source or steps")
        return self


class Layer(Frozen):
    """A hook that adds to the solver's context, and functions for its scripts."""

    rationale: str = ""
    pre_process: str | None = None
    python: Named[str] = Field(default_factory=dict)
    bash: Named[str] = Field(default_factory=dict)
    disabled: bool = False
    """A rolled-back layer keeps its place, so that depths keep their meaning."""


class Candidate(Frozen):
    """A program, its named texts, profiles and tools, and a stack of layers over it."""

    program: str
    prompts: Named[str] = Field(default_factory=dict)
    profiles: Named[Profile] = Field(default_factory=dict)
    """Templates to spawn members from. The one named `root` is a member from the start."""
    tools: tuple[ToolDefinition, ...] = ()
    layers: tuple[Layer, ...] = ()
    """Oldest first. The program is depth 1, so the first layer is depth 2."""
    blocks: dict[str, JsonValue] | None = None
    """The blocks that the program was compiled from, if it was."""

    def revised(self, **parts: object) -> "Candidate":
        return Candidate.model_validate(dict(self) | parts)


class Design(Frozen):
    """A candidate with the words that present it."""

    name: str
    rationale: str = ""
    candidate: Candidate

    def with_prompts(self, prompts: dict[str, str]) -> "Design":
        """With these beside the prompts that it has."""
        if not prompts:
            return self
        candidate = self.candidate.revised(prompts=prompts | self.candidate.prompts)
        return self.model_copy(update={"candidate": candidate})


class EpisodeRules(Frozen):
    """What the host allows a candidate in one episode. No proposal can change these."""

    task_calls: int = Field(ge=1)
    budget_usd: float | None = None
    run_code: bool = True
    outer_context: bool = True
    members: int = 12
    depth: int = 3
    embeddings: bool | None = added()
    """Examples are found by their meaning, and not by their wording."""

    @property
    def steps(self) -> int:
        """Member runs and tool calls together."""
        return max(24, 2 * self.task_calls)


class Example(Frozen):
    prompt: str
    answer: str


class AgentSpec(Frozen):
    """All that a run or a bundle says of the user's own agent. Whoever runs it supplies it."""

    prompts: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """The texts that the agent sends, by name. A candidate's own take their place."""
    base_solver: str | None = Field(None, exclude_if=lambda name: name is None)
    """The published agent that stands in for one of the user's."""
    models: dict[str, str] | None = added()
    """What it gets in place of some models that it asks for, with `*` for all. Without this
    field, the first solver answers all its calls."""

    def replacements(self, solver: str) -> dict[str, str]:
        return {"*": solver} if self.models is None else self.models

    @property
    def finds_prompts(self) -> bool:
        """Whether a search is to find them in the agent's first requests."""
        return not self.prompts and self.models is not None


class Bundle(Frozen):
    """A frozen candidate with all it needs to run. It holds no address, key or host code."""

    format: Literal[1] = 1
    id: str
    name: str
    candidate: Candidate
    model: ModelSettings
    other_models: tuple[ModelSettings, ...] | None = added()
    """Those that the candidate may name in a call."""
    rules: EpisodeRules
    suite: Suite
    examples: tuple[Example, ...] = ()
    """The solved tasks that the search could use, if the candidate reads them."""
    tools: dict[str, str] = Field(default_factory=dict)
    """The user's tools that the search offered. Whoever runs the bundle must supply them."""
    agent: AgentSpec | None = None
    selection: tuple[str, ...] = ()
    """Hashes of the prompts and groups that the search saw, to keep them out of later tests."""
    opened: tuple[str, ...] | None = added()
    """The same for the test that it opened."""
    metric: str | None = added()
    """What it was chosen by, if not the mean. An evaluation uses the same."""
    untested: bool | None = added()
    """It was taken from the archive, and was not the candidate that the run tested."""

    @property
    def models(self) -> Models:
        return Models(solvers=(self.model, *(self.other_models or ())))


class Memories(Frozen):
    """Under the continual protocol, the notes that one candidate's members carry between tasks."""

    candidate_id: str
    notes: dict[str, str] = Field(default_factory=dict)
    met: tuple[str, ...] = ()
    """Hashes of the prompts of the tasks so far."""
