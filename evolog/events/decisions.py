"""What the search decided, and what a person told it to do.

Decisions follow from the settings, the tasks, the effects and the commands before them, so a
replay makes each of them again, in the same order.
"""

from typing import Literal, Self

from evolog.events.base import Event, Frozen, added
from evolog.events.candidates import Design
from evolog.events.effects import EpisodeFinished

BlastRadius = Literal["L2_FAST", "L1_SLOW", "L0_FROZEN"]
Rejection = Literal["invalid", "duplicate", "empty", "gate", "unusable"]
RaceState = Literal["leading", "racing", "dropped", "beaten"]


class Decision(Event, abstract=True):
    pass


class Command(Event, abstract=True):
    pass


class HardFilter(Frozen):
    pool: int
    direct_accuracy: float | None = None
    wrong: int
    unusable: int


class TasksSplit(Decision):
    """Validation tasks are listed in the order that candidates meet them."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]
    hard: HardFilter | None = None
    opened_before: bool | None = added()
    """The search behind a starting candidate was tested on some of these test tasks."""


class TasksSetAside(Decision):
    """The endpoint answers other requests but never these tasks, so they count for nobody."""

    task_ids: tuple[str, ...]


class PromptsFound(Decision):
    """The first requests of the user's agent showed these fixed texts, which are searched."""

    prompts: dict[str, str]


class Origin(Frozen):
    """Where in the search a proposal was made, and from what."""

    number: int
    """Proposals count from 1."""
    generation: int
    parent_id: str | None = None
    shown: tuple[str, ...] = ()
    """The candidates that the proposer saw."""
    calls: tuple[str, ...] = ()
    """The keys of the proposer's calls."""


class Probe(Frozen):
    """An episode outside the race, such as a gate's. It never counts towards a ranking."""

    task_id: str
    repeat: int
    score: float
    scored: bool

    @classmethod
    def of(cls, episode: EpisodeFinished) -> Self:
        scored = episode.outcome == "scored"
        return cls(
            task_id=episode.task_id, repeat=episode.repeat, score=episode.score, scored=scored
        )


class CandidateProposed(Decision):
    """A candidate joined the archive. One without an origin is a starting candidate."""

    candidate_id: str
    design: Design
    origin: Origin | None = None
    blast_radius: BlastRadius | None = None
    notes: tuple[str, ...] = ()
    """What was dropped from the proposal, for the next proposer to read."""
    focus: str | None = None
    """The one task it was made for. It enters the race only if it holds that task's best."""


class ProposalRejected(Decision):
    origin: Origin
    reason: Rejection
    detail: str
    design: Design | None = None


class CandidateProbed(Decision):
    candidate_id: str
    probes: tuple[Probe, ...]


class LayerRolledBack(Decision):
    """The candidate is its parent with the layer at this depth disabled."""

    candidate_id: str
    depth: int


class Standing(Frozen):
    """How a candidate has done on the validation episodes it has had."""

    candidate_id: str
    episodes: int
    tasks: int
    mean: float
    low: float
    high: float
    estimate: float
    """Its likely mean over all validation tasks: comparable however much was measured."""
    failed: int
    unusable: int
    calls_per_task: float
    serial_calls_per_task: float | None = added()
    """How many of them it waits for in turn, if that is not all."""
    tokens_per_task: float | None = None
    cost_per_task_usd: float | None = None


class Verdict(Frozen):
    """Where the race put a candidate, with the paired evidence."""

    candidate_id: str
    state: RaceState
    """`beaten` lost after being scored in full, `dropped` before that."""
    rival_id: str | None = None
    gap: float | None = None
    gap_error: float | None = None


class StepRaced(Decision):
    """A block of episodes was scored. Only standings and verdicts that changed are listed."""

    standings: tuple[Standing, ...]
    verdicts: tuple[Verdict, ...]
    leader_id: str
    oracle: float
    """The mean over tasks of the best score that any episode reached. Not deployable."""


class BaselineChosen(Decision):
    """The starting candidate that the lift is measured against."""

    candidate_id: str


class SearchStopped(Decision):
    reason: str


class WinnerSelected(Decision):
    """The bundle is frozen. Only now may the test split be opened."""

    candidate_id: str
    best_start_id: str | None = added()
    """The best starting candidate, if that is not the baseline."""
    strongest_id: str | None = added()
    """Under the cost objective, the best by score, which the winner should be nearly as good as."""


class Lift(Frozen):
    """A paired difference of means with its 95% interval."""

    mean: float
    low: float
    high: float


class TestScore(Frozen):
    __test__ = False

    mean: float
    low: float
    high: float
    failed: int
    unusable: int
    costs: dict[str, float | None] | None = added()
    """In an evaluation, the `calls`, `tokens` and `usd` of one task."""


class CandidatesTested(Decision):
    scores: dict[str, TestScore]
    lift: Lift | None = None
    differences: dict[str, Lift] | None = added()
    """The winner less each other candidate that was tested, besides the baseline."""
    oracle: float | None = None
    """For problems: each task's best validation script, graded on its hidden instances."""


class ControlMeasured(Decision):
    """The baseline, drawn again and again for what the search spent."""

    passes: int
    unit: Literal["tokens", "calls"]
    spent: int
    search_spent: int
    best_pass: float
    oracle: float
    test_oracle: float | None = None


class MemoriesKept(Decision):
    """Under the continual protocol, what each member remembers after the last task."""

    memories: dict[str, str]


class RunFinished(Decision):
    pass


class SearchExtended(Command):
    candidates: int
    """The new number of proposals in all."""


class FinishRequested(Command):
    """Select and test from what has been measured."""


class CandidateWithdrawn(Command):
    """The candidate and its descendants can no longer lead, breed or win."""

    candidate_id: str
    reason: str = ""
