"""AFlow's rules for choosing a parent and for stopping (arXiv:2410.10762)."""

import math
from collections.abc import Sequence
from statistics import fmean

POOL = 4
_UNIFORM_SHARE = 0.3
_SHARPNESS = 0.2
_TOP = 3


def parent_odds(scores: Sequence[float], span: float = 1) -> dict[int, float]:
    """The chance of each position in the pool of the best, the earlier winning a tie."""
    pool = sorted(range(len(scores)), key=lambda position: -scores[position])[:POOL]
    weights = [math.exp(_SHARPNESS * 100 * (scores[p] - scores[pool[0]]) / span) for p in pool]
    return {
        position: _UNIFORM_SHARE / len(pool) + (1 - _UNIFORM_SHARE) * weight / sum(weights)
        for position, weight in zip(pool, weights, strict=True)
    }


def stable_rounds(scores: Sequence[float], tolerance: float = 1e-9) -> int:
    """How many of the latest rounds in a row left the top three's mean as it was."""
    top: list[float] = []
    previous, stable = math.nan, 0
    for score in scores:
        top = sorted([*top, score], reverse=True)[:_TOP]
        stable = stable + 1 if math.isclose(fmean(top), previous, abs_tol=tolerance) else 0
        previous = fmean(top)
    return stable
