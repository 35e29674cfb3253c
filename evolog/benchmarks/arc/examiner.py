"""Tries a solution's two attempts on each pair of grids."""

from typing import Any

import numpy as np

from evolog.tasks.graders.harness import remote


def run(pairs: list[dict[str, Any]]) -> dict[str, Any]:
    remarks, solved, answered = [], 0, False
    for number, pair in enumerate(pairs, 1):
        expected = np.array(pair["output"])
        outcomes = []
        for attempt in (1, 2):
            remote.tracebacks.clear()
            try:
                transform = getattr(remote.solution, f"transform_grid_attempt_{attempt}")
                grid = transform(np.array(pair["input"]))
                if not isinstance(grid, np.ndarray | list | tuple):
                    raise TypeError(f"{remote.show(grid)} is not a grid")
                outcomes.append(_compare(np.array(grid, dtype=float), expected))
                answered = True
            except Exception as error:
                outcomes.append(remote.tracebacks[0] if remote.tracebacks else str(error))
            solved += outcomes[-1] is None
            remarks.append(f"Pair {number}, attempt {attempt}: {outcomes[-1] or 'exact'}")
            if outcomes[-1] is None:
                break
    return {"score": solved / len(pairs) if answered else None, "remarks": "\n".join(remarks)}


def _compare(grid: Any, expected: Any) -> str | None:
    """How a grid is wrong, if it is."""
    if grid.shape != expected.shape:
        return f"shape {grid.shape}, expected {expected.shape}"
    wrong = int((grid != expected).sum())
    return f"{wrong} of {expected.size} cells are wrong" if wrong else None
