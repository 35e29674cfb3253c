"""Events that start, pause and continue a run."""

from pydantic import Field

from evolog.events.base import Event, Frozen
from evolog.events.candidates import (
    AgentSpec,
    Design,
    EpisodeRules,
    Example,
    Memories,
)
from evolog.events.settings import Conditions, Price, Role, Settings
from evolog.events.tasks import GraderSpec, Suite, Task

LOGIC_VERSION = 3
"""Raised whenever the same inputs would lead to other decisions, prompts included."""


class RunStarted(Event):
    """The first event of every log."""

    release: str
    logic_version: int
    settings: Settings
    suite: Suite
    starts: tuple[Design, ...] = ()
    """The user's starting candidates, which replace the method's seeds."""
    seen: tuple[str, ...] = ()
    """What the searches behind the starting candidates saw, as in a bundle's `selection`."""
    examples: tuple[Example, ...] = ()
    """For an evaluation, the bundle's own examples."""
    tools: dict[str, str] = Field(default_factory=dict)
    """The user's own tools, each with the description that models are shown."""
    agent: AgentSpec | None = None
    memories: Memories | None = None
    """Under the continual protocol, what each member remembers at the start."""

    @property
    def rules(self) -> EpisodeRules:
        settings = self.settings
        return EpisodeRules(
            task_calls=settings.task_calls,
            budget_usd=settings.episode_budget_usd,
            run_code=settings.run_code,
            outer_context=settings.method_options.get("outer_context") is not False,
        )


class TasksLoaded(Event):
    """Every task of the run, with its reference."""

    tasks: tuple[Task, ...]


class AgentSource(Frozen):
    """Where the user's agent was found. One that names nothing to run was in-process."""

    function: str | None = None
    source_hash: str | None = None
    command: tuple[str, ...] = ()
    """Of a base solver, its interpreter."""
    base_solver: str | None = None
    folder: str
    """Its working directory."""
    timeout_s: float = Field(300, gt=0)


class ConditionsSet(Event):
    """The run was started or resumed under these conditions."""

    conditions: Conditions
    prices: dict[Role, Price]
    fallback_url: str | None = None
    """The environment's endpoint, for a resume whose environment names none."""
    grader_path: str | None = None
    """Where the user's grader was found."""
    tool_paths: tuple[str, ...] = ()
    agent: AgentSource | None = None
    state_path: str | None = None
    """Where the continual protocol's state goes when the run is done."""
    task_files: dict[str, str] = Field(default_factory=dict)
    """The hash of each file that tasks were read from, by its path."""


class GraderRepaired(Event):
    """The user's grader changed, and still gives every recorded grade."""

    grader: GraderSpec


class DialectLearned(Event):
    """An endpoint refused a request field, so later requests are worded another way."""

    model: str
    quirk: str


class RunPaused(Event):
    reason: str
    message: str


class RunForked(Event):
    """Everything before this event was inherited: it is taken as given and costs nothing."""

    parent: str
    """The hash of the last event inherited, as the parent's log has it."""
    at: int
    test_openings: int
    regraded: bool = False
