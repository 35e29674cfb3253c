"""Showing the meta-agent a weighted sample of the archive (the rule of arXiv:2505.22954)."""

import math
from collections import Counter
from collections.abc import Sequence

from evolog.engine.desk import Desk
from evolog.projections.archive import Entry

SAMPLE = 5


def probabilities(scores: Sequence[float], times_shown: Sequence[int]) -> list[float]:
    """Good designs are favoured, and less so each time they have been shown."""
    low, high = min(0, *scores), max(1, *scores)  # The rule is made for scores from 0 to 1.
    weights = [
        1 / (1 + math.exp(-10 * ((score - low) / (high - low) - 0.5))) / (1 + shown)
        for score, shown in zip(scores, times_shown, strict=True)
    ]
    return [weight / sum(weights) for weight in weights]


def draw(desk: Desk) -> list[Entry]:
    shown = Counter(name for origin in desk.archive.origins for name in origin.shown)
    pool, stream = desk.measured, desk.random("dgm")
    weights = probabilities([desk.outlook(e) for e in pool], [shown[e.id] for e in pool])
    drawn = []
    for _ in range(min(SAMPLE, len(pool))):
        (position,) = stream.choices(range(len(pool)), weights)
        weights.pop(position)
        drawn.append(pool.pop(position))
    return drawn
