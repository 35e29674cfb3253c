"""95% intervals. Repeats of a task are averaged first, and groups of tasks are the unit."""

import math
import random
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

RESAMPLES = 2000
_MOST_GROUPS_RESAMPLED = 1000


def bootstrap(scores: Floats, groups: Ints, seed: int) -> tuple[float, float, float]:
    """The mean of the tasks' scores, and its percentile bootstrap interval."""
    if not len(scores):
        return 0.0, 0.0, 0.0
    sums, sizes = _by_group(scores, groups)
    mean = float(scores.mean())
    if mean in (0, 1) and not np.ptp(scores):
        # Every resample would be the same. This is the exact binomial bound instead.
        bound = 0.025 ** (1 / len(sums))
        return (mean, bound, mean) if mean else (mean, mean, 1 - bound)
    if len(sums) > _MOST_GROUPS_RESAMPLED:  # By now the bootstrap would say just the same.
        reach = 1.96 * _standard_error(sums, sizes)
        return mean, mean - reach, mean + reach
    picks = _resamples(len(sums), seed)
    means = np.sort((picks @ sums) / (picks @ sizes))
    return mean, float(means[int(0.025 * RESAMPLES)]), float(means[int(0.975 * RESAMPLES)])


def paired(
    differences: Floats, groups: Ints, span: float, heaviest: float = 1
) -> tuple[float, float, float]:
    """The mean of paired differences between scores that lie within `span` of each other.

    A bootstrap would call three wins out of three a certain gain. So this is a t interval with
    one imagined win and one imagined loss added, after Agresti and Min (2005). They are on
    the task that counts most, which counts `heaviest` times the average.
    """
    sums, sizes = _by_group(differences, groups)
    typical = float(sizes.mean())
    sums = np.append(sums, [span * typical * heaviest, -span * typical * heaviest])
    sizes = np.append(sizes, [typical, typical])
    centre = float(sums.sum() / sizes.sum())
    reach = _t_quantile(len(sums) - 1) * _standard_error(sums, sizes)
    mean = float(differences.mean())
    return mean, min(max(centre - reach, -span), mean), max(min(centre + reach, span), mean)


def span_of(scores: Floats) -> float:
    """The width of the scale: 1 for scores within 0 to 1, and otherwise what has been seen."""
    low, high = float(scores.min()), float(scores.max())
    return 1.0 if low >= 0 and high <= 1 else (high - low) or abs(high)


def tidy(value: float) -> float:
    """A figure without the last digits, which depend on the order a processor adds in."""
    return float(f"{round(value, 10):.11g}") + 0.0


def _by_group(values: Floats, groups: Ints) -> tuple[Floats, Floats]:
    sizes = np.bincount(groups).astype(np.float64)
    return np.bincount(groups, values)[sizes > 0].astype(np.float64), sizes[sizes > 0]


def _standard_error(sums: Floats, sizes: Floats) -> float:
    residuals = sums - sizes * sums.sum() / sizes.sum()
    return math.sqrt((residuals**2).sum() * len(sums) / (len(sums) - 1)) / float(sizes.sum())


def _t_quantile(freedom: int) -> float:
    """The 97.5% point of Student's t, by its Cornish-Fisher expansion."""
    return 1.959964 + 2.372272 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3


@lru_cache(maxsize=16)
def _resamples(count: int, seed: int) -> Floats:
    """How often each resample picks each group.

    These are the draws of `random.Random(seed).randrange(count)`, made in bulk. Python promises
    to keep that stream, as NumPy does not for its own.
    """
    stream, needed = random.Random(seed), RESAMPLES * count
    picks = np.empty(0, np.intp)
    while len(picks) < needed:
        words = np.frombuffer(stream.randbytes(8 * needed), "<u4") >> (32 - count.bit_length())
        picks = np.append(picks, words[words < count])
    cells = picks[:needed] + np.repeat(np.arange(RESAMPLES) * count, count)
    return np.bincount(cells, minlength=needed).reshape(RESAMPLES, count).astype(np.float64)
