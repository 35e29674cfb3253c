"""What a run was asked to do, and the conditions it runs under.

A field's description is also the help of its command-line flag.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from evolog.events.base import Frozen

Role = Literal["solver", "proposer", "judge"]
Sandbox = Literal["auto", "process", "container"]


class ModelSettings(Frozen):
    name: str
    max_tokens: int
    options: dict[str, JsonValue] = Field(default_factory=dict)


class Settings(Frozen):
    """Everything that affects a run's decisions. Fixed for the run; a fork can change it."""

    method: str = Field("adas", description="How to search: adas, mflow or metan.")
    model: str = Field(min_length=1, description="The model that solves tasks, or local:NAME.")
    proposer_model: str | None = Field(None, description="The model that designs candidates.")
    judge_model: str | None = Field(None, description="The model of the judge grader.")
    candidates: int = Field(
        12,
        ge=0,
        le=100_000,
        description="How many proposals to make. Fewer by default under --exhaustive.",
    )
    workers: int = Field(1, ge=1, le=1000, description="How many proposals to make at once.")
    repeats: int = Field(1, ge=1, le=100, description="Most passes over the validation tasks.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the split and every random choice.")
    exhaustive: bool = Field(
        False, description="Follow the published protocol: no racing and no shared draws."
    )
    early_stop: bool = Field(True, description="Stop when the method has converged.")
    control: bool = Field(False, description="Also run best-of-N resampling at equal spend.")
    train_frac: float = Field(0.15, ge=0, lt=1, description="Share of tasks kept as examples.")
    test_frac: float = Field(0.35, ge=0, lt=1, description="Share of tasks held out for the test.")
    limit: int | None = Field(
        None, ge=1, description="Use at most this many tasks of each file or split."
    )
    hard: bool = Field(False, description="Keep only tasks that a direct call gets wrong twice.")
    hard_keep: int | None = Field(None, ge=1, description="Most hard tasks to keep.")
    task_calls: int = Field(10, ge=1, le=10_000, description="Most model calls in one episode.")
    episode_budget_usd: float | None = Field(None, gt=0, description="Most dollars in one episode.")
    run_code: bool = Field(
        True, description="Let candidates run confined code. Answers that are code run regardless."
    )
    max_tokens: int = Field(8192, ge=1, description="Most tokens in a reply, reasoning included.")
    proposer_max_tokens: int | None = Field(None, ge=1, description="The same for the proposer.")
    model_options: dict[str, JsonValue] = Field(
        default_factory=dict, description="Further request fields for the solver, as JSON."
    )
    proposer_options: dict[str, JsonValue] | None = Field(
        None, description="Further request fields for the proposer, as JSON."
    )
    judge_options: dict[str, JsonValue] | None = Field(
        None, description="Further request fields for the judge, as JSON."
    )
    method_options: dict[str, JsonValue] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.hard_keep and not self.hard:
            raise ValueError("--hard-keep needs --hard")
        for options in (self.model_options, self.proposer_options, self.judge_options):
            if taken := _OWN_REQUEST_FIELDS.intersection(options or ()):
                raise ValueError(f"request options cannot set {', '.join(sorted(taken))}")
        return self

    def model_for(self, role: Role) -> ModelSettings:
        name, options, max_tokens = {
            "solver": (None, None, None),
            "proposer": (self.proposer_model, self.proposer_options, self.proposer_max_tokens),
            "judge": (self.judge_model, self.judge_options, None),
        }[role]
        if options is None:
            options = self.model_options if name in (None, self.model) else {}
        return ModelSettings(
            name=name or self.model, max_tokens=max_tokens or self.max_tokens, options=options
        )


# Setting these would break the reservation that each call makes, or the reading of its reply.
_OWN_REQUEST_FIELDS = frozenset(
    {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens"}
)


class Price(Frozen):
    """Dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)


def _price_from_pair(value: object) -> object:
    parts = value.split(",") if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        return value
    if len(parts) not in (2, 3):
        raise ValueError("give dollars per million tokens as IN,OUT, such as 0.15,0.60")
    return dict(zip(Price.model_fields, parts, strict=False))


GivenPrice = Annotated[Price | None, BeforeValidator(_price_from_pair)]


class Conditions(Frozen):
    """Where the models are and what may be spent. A resume can change these freely."""

    base_url: str | None = Field(None, description="The endpoint, if not OPENAI_BASE_URL.")
    proposer_base_url: str | None = Field(
        None, description="The proposer's own endpoint. Its key is PROPOSER_API_KEY."
    )
    judge_base_url: str | None = Field(
        None, description="The judge's own endpoint. Its key is JUDGE_API_KEY."
    )
    concurrency: int = Field(32, ge=1, le=10_000, description="Most calls in flight at once.")
    timeout: float = Field(600, gt=0, description="Seconds before a call is given up and retried.")
    outage_timeout: float = Field(60, gt=0, description="Seconds of outage before the run pauses.")
    max_calls: int | None = Field(None, ge=0, description="Pause rather than send more requests.")
    budget_usd: float | None = Field(None, ge=0, description="Pause rather than spend more.")
    daily_budget_usd: float | None = Field(
        None, ge=0, description="The same for all of today's runs on this machine."
    )
    price: GivenPrice = Field(None, description="Dollars per million tokens, as IN,OUT.")
    proposer_price: GivenPrice = Field(None, description="The same for the proposer's model.")
    judge_price: GivenPrice = Field(None, description="The same for the judge's model.")
    hard_cache: bool = Field(True, description="Share the replies of --hard between runs.")
    sandbox: Sandbox = Field("auto", description="What confines the code that models write.")
    max_containers: int = Field(4, ge=2, le=1000, description="Most containers at once.")
    allow_network: bool = Field(False, description="Give the network to tasks' own containers.")
    scheduler: str | None = Field(None, description="Run confined code on this Dask cluster.")
