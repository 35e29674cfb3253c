"""The ADAS block language: small JSON trees that stand for common agent designs."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, TypeAdapter, model_validator

from evolog.events.base import Frozen

MAX_DEPTH = 4
ROLES = ("Math Professor", "Grade School Teacher", "Math Enthusiast")

Role = Annotated[str, Field(min_length=1, max_length=200)]


Answer = Literal["reasoned", "direct", "label", "json", "alike"]


class Solver(Frozen):
    """What every block that asks for an answer can be given."""

    model_config = ConfigDict(strict=True)

    instruction: str = Field("", max_length=4000)
    """The system text of its answering calls."""
    temperature: float | None = Field(None, ge=0, le=2)
    model: str | None = None
    """Which solver answers, if not the first."""
    examples: int = Field(0, ge=0, le=16)
    """How many solved examples come before the task."""
    pick: Literal["nearest", "fixed"] = "nearest"
    answer: Answer = "reasoned"
    """`direct` asks for the answer alone. `label` and `json` hold it to the labels or
    the schema, and `alike` leaves its form to the examples."""


class Cot(Solver):
    block: Literal["cot"] = "cot"


class CotSc(Solver):
    block: Literal["cot_sc"] = "cot_sc"
    k: int = Field(3, ge=2, le=5)


class Reflexion(Solver):
    block: Literal["reflexion"] = "reflexion"
    n: int = Field(1, ge=1, le=3)


class StepBack(Solver):
    block: Literal["step_back"] = "step_back"


class Debate(Solver):
    block: Literal["debate"] = "debate"
    roles: list[Role] = Field(default=list(ROLES), min_length=2, max_length=5)
    rounds: int = Field(1, ge=1, le=2)


class RoleAssignment(Solver):
    block: Literal["role_assignment"] = "role_assignment"
    roles: list[Role] = Field(default=list(ROLES[:2]), min_length=2, max_length=8)


class Ensemble(Frozen):
    block: Literal["ensemble"] = "ensemble"
    children: list["Block"] = Field(min_length=2, max_length=20)

    @model_validator(mode="after")
    def _is_shallow(self) -> Self:
        if _depth(self) > MAX_DEPTH:
            raise ValueError(f"ensembles nest at most {MAX_DEPTH} deep")
        return self


Block = Annotated[
    Cot | CotSc | Reflexion | StepBack | Debate | RoleAssignment | Ensemble,
    Field(discriminator="block"),
]
BLOCKS: TypeAdapter[Block] = TypeAdapter(Block, config=ConfigDict(defer_build=True))


def cost(block: Block) -> int:
    """The most model calls that the block makes for one task."""
    match block:
        case Cot():
            return 1
        case CotSc():
            return block.k
        case Reflexion():
            return 1 + block.n
        case StepBack() | RoleAssignment():
            return 2
        case Debate():
            return len(block.roles) * block.rounds + 1
        case Ensemble():
            return sum(map(cost, block.children))


def as_json(block: Block) -> dict[str, Any]:
    """The block without the fields that are at their defaults."""
    if isinstance(block, Ensemble):
        return {"block": block.block, "children": [as_json(child) for child in block.children]}
    return {"block": block.block, **block.model_dump(exclude_defaults=True)}


def _depth(block: Block) -> int:
    return 1 + max(map(_depth, block.children)) if isinstance(block, Ensemble) else 0
