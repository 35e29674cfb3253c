"""The `--hard` filter: keep the tasks that a direct call gets wrong.

One wrong answer may be bad luck, so a task must fail twice. These draws never score a candidate.
"""

import logging
from collections.abc import Sequence
from typing import TypeVar

from evolog.canonical import random_stream
from evolog.engine.evaluation import EpisodeSpec, Evaluator
from evolog.events.decisions import HardFilter
from evolog.events.effects import repeat_for
from evolog.events.tasks import Task
from evolog.intervals import tidy
from evolog.runtime.blocks import Cot
from evolog.runtime.candidates import candidate_id
from evolog.runtime.compiler import compile_blocks

T = TypeVar("T")
FEWEST_HARD = 12
_RIGHT = 0.999
_JUDGED = ("scored", "failed")


def hard_subset(pool: Sequence[T], wrong: Sequence[T], keep: int | None = None) -> list[T]:
    """The wrong tasks, topped up with solved ones if they are too few to search on."""
    if not wrong:
        return list(pool[:keep])
    solved = (task for task in pool if task not in wrong) if len(wrong) < FEWEST_HARD else ()
    return [*wrong, *solved][: max(len(wrong), FEWEST_HARD)][:keep]


async def filter_hard(
    evaluator: Evaluator, tasks: Sequence[Task], keep: int | None
) -> tuple[list[Task], HardFilter]:
    """Tasks fixed as train are examples, not questions, and all stay."""
    direct = compile_blocks(Cot(answer="direct"), answer_only=evaluator.runtime.grader.bare_answers)
    name = candidate_id(direct)
    pool = [task for task in tasks if task.split != "train"]
    random_stream(evaluator.runtime.seed, "hard").shuffle(pool)
    wrong, passes = pool, []
    for repeat in (repeat_for("hard", 0), repeat_for("hard", 1)):
        scores = await evaluator.measure(
            [EpisodeSpec(name, direct, t, repeat, "hard") for t in wrong]
        )
        passes.append(scores)
        graded = zip(wrong, scores, strict=True)
        wrong = [task for task, s in graded if s.outcome in _JUDGED and s.value < _RIGHT]
    if len(wrong) < FEWEST_HARD:
        logging.getLogger("evolog").warning(
            f"Only {len(wrong)} of {len(pool)} tasks are hard for this model, so solved ones "
            "fill the subset. Give more tasks to leave room for a gain."
        )
    usable = [score.value >= _RIGHT for score in passes[0] if score.outcome in _JUDGED]
    report = HardFilter(
        pool=len(pool),
        direct_accuracy=tidy(sum(usable) / len(usable)) if usable else None,
        wrong=len(wrong),
        unusable=len(pool) - len(usable),
    )
    return [task for task in tasks if task.split == "train"] + hard_subset(
        pool, wrong, keep
    ), report
