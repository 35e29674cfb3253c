"""The `bfcl` grader: BFCL's own checker, on calls that have been read as plain data."""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evolog.benchmarks.bfcl.calls import Call, read_calls, write_calls
from evolog.errors import BadInput
from evolog.events.tasks import Task
from evolog.tasks.graders.base import Grade, Grader, Services
from evolog.text import clip

_MODEL = "evolog"


def package_folder() -> Path:
    if not (spec := find_spec("bfcl_eval")) or not spec.origin:
        raise BadInput(
            "BFCL needs its official package, but none of that package's dependencies: "
            "pip install --no-deps bfcl-eval==2026.3.23"
        )
    return Path(spec.origin).parent


class BfclGrader(Grader):
    answer_format = (
        "End your reply with a fenced block that holds the calls to make as a JSON array, "
        '[{"name": ..., "arguments": {...}}]. If no function fits the request, give [].'
    )
    needs = ("category", "functions", "accepted")

    def check(self, task: Task) -> None:
        super().check(task)
        _checker()

    def extract(self, result: str) -> str:
        return write_calls(read_calls(result))

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        fault = _fault(read_calls(result), task.reference)
        return Grade(score=fault is None, feedback=clip(fault or "", 2000))


def _fault(calls: list[Call], reference: dict[str, Any]) -> str | None:
    if reference["category"].endswith("irrelevance"):
        return "No function fits the request, so none should be called." if calls else None
    if not calls:
        return "The reply holds no call that can be read."
    if reference["category"].endswith("relevance"):
        return None
    checker = _checker()
    try:
        verdict = checker.ast_checker(
            reference["functions"],
            [{call.name: call.arguments} for call in calls],
            reference["accepted"],
            checker.Language.PYTHON,
            reference["category"],
            _MODEL,
        )
    except (AttributeError, TypeError, LookupError, OverflowError):  # It trusts its input.
        return "An argument has a form that the checker cannot compare."
    return None if verdict["valid"] else " ".join(map(str, verdict["error"]))


@cache
def _checker() -> Any:
    """The checker's module, without the table of models that imports every provider's SDK.

    All that it reads from the table is whether a model may keep the dots in functions' names.
    """
    package_folder()
    table = "bfcl_eval.constants.model_config"
    stand_in: Any = SimpleNamespace(MODEL_CONFIG_MAPPING={})
    sys.modules.setdefault(table, stand_in)
    try:
        checker = import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")
    finally:
        if sys.modules[table] is stand_in:
            del sys.modules[table]
    checker.MODEL_CONFIG_MAPPING[_MODEL] = SimpleNamespace(underscore_to_dot=False)
    return checker
