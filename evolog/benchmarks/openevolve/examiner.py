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

from . import proxy

_SHARES_RIGHT = ("correctness_score", "success_rate")
_FAILURE_SCORE = -1e8
_FAILURE_NEGATIVE_MSE = -1e9


@dataclasses.dataclass
class EvaluationResult:
    """The one thing that evaluators import from OpenEvolve."""

    metrics: dict[str, Any]
    artifacts: dict[str, Any] = dataclasses.field(default_factory=dict)


def try_import(folder: str) -> None:
    _evaluator(folder)


def run(folder: str, timed: bool, native: bool) -> dict[str, Any]:
    """If `native`, the evaluator is given the first program itself, as OpenEvolve would do."""
    try:
        evaluator = _evaluator(folder)
    except Exception as error:
        return {"fault": f"evaluator.py cannot be imported: {error}"}
    program, first = Path("program.py").absolute(), Path(folder, "initial_program.py").absolute()
    if native:
        program.write_bytes(first.read_bytes())
    else:
        proxy.write(program, str(first) if timed else None)
    importlib.invalidate_caches()
    result = evaluator.evaluate(str(program))
    metrics = result.metrics | result.artifacts if hasattr(result, "metrics") else result
    hidden = ("speedup_score", "performance_score", "combined_score") if timed else ()
    remarks = [
        f"{name}: {value}"
        for name, value in metrics.items()
        if isinstance(value, numbers.Real | str) and "time" not in name and name not in hidden
    ]
    score = _score(metrics)
    # AlgoTune's evaluators average over the right results only, and a wrong one can be quick.
    if timed and score and min(metrics.get(name, 1) for name in _SHARES_RIGHT) < 1:
        score = 0
    remarks += remote.tracebacks
    return {"score": score, "remarks": "\n".join(remarks), "call_times": proxy.call_times[1:]}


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
    failed = (
        remote.tracebacks
        or metrics.get("error")
        or metrics.get("negative_mse") == _FAILURE_NEGATIVE_MSE
    )
    return None if failed and not score else float(score)
