"""ARC-AGI-2. A solution is selected on the demonstration pairs and reported on the test pairs."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, field_validator

from evolog.benchmarks.common.folders import (
    PROBLEM_DEFAULTS,
    data_folder,
    entries,
    problem,
    read_text,
)
from evolog.errors import BadInput, describe
from evolog.events.tasks import GraderSpec, Suite, Task
from evolog.tasks.graders.base import Grade, Services
from evolog.tasks.graders.code import CodeGrader, graded, harness_job, solution_job
from evolog.tasks.suites import Benchmark, SuiteOptions, TaskSet

_SUITE = Suite(
    name="arc-agi-2",
    description=(
        "Infer the rule that turns input grids into output grids from a few examples, and write it "
        "in Python. What counts in the end is whether it holds for unseen grids."
    ),
    grader=GraderSpec(name="arc"),
    problems=True,
)
_INSTRUCTIONS = """\
One rule turns each input grid below into its output grid. A digit is a colour.

Write two Python functions, transform_grid_attempt_1(grid) and transform_grid_attempt_2(grid). \
Each takes a two-dimensional NumPy array of integers and returns one. A grid is solved if either \
gives the exact output, so let them try different readings of the rule. They will also be run on \
grids that are not shown here."""

_Grid = Annotated[list[list[Annotated[int, Field(ge=0, le=9)]]], Field(min_length=1)]


class _Pair(BaseModel):
    input: _Grid
    output: _Grid

    @field_validator("input", "output")
    @classmethod
    def _rectangular(cls, grid: _Grid) -> _Grid:
        if len(set(map(len, grid))) > 1:
            raise ValueError("the rows differ in length")
        return grid


class _Puzzle(BaseModel):
    train: list[_Pair] = Field(min_length=1)
    test: list[_Pair]


def _load(options: SuiteOptions, seed: int) -> TaskSet:
    root = data_folder(options, _SUITE.name, "github.com/arcprize/ARC-AGI-2")
    if not (paths := _puzzle_files(root)):
        raise BadInput(f"{root} holds no ARC tasks. Name the folder with their .json files.")
    return TaskSet(_SUITE, [task for path in paths for task in _tasks(path)])


def _first_puzzle(root: Path) -> list[Path]:
    try:
        return list(filter(_tasks, _puzzle_files(root)[:1]))
    except BadInput:
        return []


def _puzzle_files(root: Path) -> list[Path]:
    folder = next(filter(Path.is_dir, (root / "data/evaluation", root / "evaluation")), root)
    return [path for path in entries(folder) if path.suffix.lower() == ".json"]


def _tasks(path: Path) -> list[Task]:
    try:
        puzzle: dict[str, Any] = _Puzzle.model_validate_json(read_text(path)).model_dump()
    except ValidationError as error:
        raise BadInput(f"{path} is not an ARC task ({describe(error)}). Remove it.") from None
    examples = [
        f"Example {number} {side}:\n" + "\n".join(" ".join(map(str, row)) for row in pair[side])
        for number, pair in enumerate(puzzle["train"], 1)
        for side in ("input", "output")
    ]
    return problem(
        f"{_SUITE.name}:{path.stem}",
        "\n\n".join([_INSTRUCTIONS, *examples]),
        {"pairs": puzzle["train"]},
        {"pairs": puzzle["test"]} if puzzle["test"] else None,
    )


class ArcGrader(CodeGrader):
    """The share of pairs for which either of two attempts gives the exact grid."""

    ceiling = 1.0
    needs = ("pairs",)

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        examiner = harness_job(f"{__name__}.examiner:run", task.reference["pairs"])
        solution = solution_job(self.code(result, "transform_grid_attempt_1"), timeout_s=60)
        return graded(*await services.confinement.run_pair(examiner, solution, services.llm))


ARC_AGI_2 = Benchmark(_load, defaults=PROBLEM_DEFAULTS, find_problems=_first_puzzle)
