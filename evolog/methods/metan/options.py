"""The settings of Meta^n."""

from pydantic import Field

from evolog.events.base import Frozen


class MetaNOptions(Frozen):
    beam_width: int | None = Field(
        None, ge=1, description="Parents a generation, if not --workers."
    )
    beam_candidates: int = Field(1, ge=1, description="Children for each parent.")
    max_depth: int = Field(10, ge=2, description="Most layers in a stack, the solver included.")
    patience: int = Field(
        5,
        ge=1,
        description="Generations without a gain before stopping; 4 times that if in doubt.",
    )
    epsilon: float = Field(0.02, ge=0, description="Least gain, as a share of the score range.")
    novelty_alpha: float = Field(0.3, ge=0, description="Favour for parents with few children.")
    temperatures: tuple[float, ...] = Field(
        (0.5, 0.7, 0.9), min_length=1, description="Omega's temperatures in turn, as JSON."
    )
    inspiration: bool = Field(True, description="Show Omega where other stacks do better.")
    gate_tasks: int = Field(3, ge=0, description="Size of the gate under --exhaustive.")
    gate_margin: float = Field(
        0, ge=0, description="How far below its parent still clears the gate."
    )
    consolidate: bool = Field(False, description="For problems: each child works on one of them.")
    regression_guard: bool = Field(False, description="For problems: draw the solver three times.")
    max_retries: int = Field(0, ge=0, description="For problems: self-debug retries of the solver.")
    retry_threshold: float = Field(0.5, description="The score below which the solver retries.")
    agentic: bool = Field(
        False, description="Start from the solver that runs and revises its code."
    )
    agentic_turns: int = Field(5, ge=1, description="Most turns of the agentic solver.")
    code_library: bool = Field(
        True, description="Let layers define functions (an ablation if off)."
    )
    outer_context: bool = Field(True, description="Let hooks read newer ones (an ablation if off).")
