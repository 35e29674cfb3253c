"""Runs an evaluator in OpenEvolve's layout: `evaluate(path)` gives metrics for a program's file."""

import dataclasses
import importlib
import math
import numbers
import sys
import types
from pathlib import Path
from typing import Any

from evolog.tasks.graders.harness import remote

# The evaluator imports this as the program, and so reaches the solution in its own job.
_STAND_IN = "from harness.remote import solution\n__getattr__ = solution.__getattr__\n"
# Or, where it must time the program, this, which is the solution itself.
_IN_PROCESS = "from harness.solution import load\n__getattr__ = load().__getattribute__\n"
_FAILURE_SCORE = -1e8
_FAILURE_NEGATIVE_MSE = -1e9


@dataclasses.dataclass
class EvaluationResult:
    """The one thing that evaluators import from OpenEvolve."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = dataclasses.field(default_factory=dict)


def try_import(folder: str) -> None:
    _evaluator(folder)


def run(folder: str, timed: bool) -> dict[str, Any]:
    try:
        evaluator = _evaluator(folder)
    except Exception as error:
        return {"fault": f"evaluator.py cannot be imported: {error}"}
    program = Path("program.py").absolute()
    program.write_text(_IN_PROCESS if timed else _STAND_IN)
    importlib.invalidate_caches()
    result = evaluator.evaluate(str(program))
    metrics = result.metrics | result.artifacts if hasattr(result, "metrics") else result
    remarks = [
        f"{name}: {value}"
        for name, value in metrics.items()
        if isinstance(value, numbers.Real | str) and "time" not in name
    ]
    return {"score": _score(metrics), "remarks": "\n".join(remarks + remote.tracebacks)}


def _evaluator(folder: str) -> types.ModuleType:
    for name in ("openevolve", "openevolve.evaluation_result"):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name])["EvaluationResult"] = EvaluationResult
    sys.path.insert(0, str(Path(folder).absolute()))
    evaluator = importlib.import_module("evaluator")
    # AlgoTune's evaluators swallow a failed import, and would then score everything 0.
    if getattr(evaluator, "TASK_REGISTRY", None) == {}:
        importlib.import_module("AlgoTuneTasks.base")
        importlib.import_module(f"AlgoTuneTasks.{Path(folder).name}.{Path(folder).name}")
    return evaluator


def _score(metrics: dict[str, Any]) -> float | None:
    score = metrics.get("speedup_score", metrics.get("combined_score"))
    if not isinstance(score, numbers.Real) or not _FAILURE_SCORE < float(score) < math.inf:
        return None
    # Evaluators report a failure as 0, which would outrank a valid negative score.
    failed = metrics.get("error") or metrics.get("negative_mse") == _FAILURE_NEGATIVE_MSE
    return None if failed and not score else float(score)
