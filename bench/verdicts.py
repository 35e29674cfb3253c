"""How often the test's verdict is wrong, for each metric and for the cost objective.

The winner is chosen without the test, so the test is simulated alone, and is taken in every run.
"""

import numpy as np

from evolog.engine.evaluation import Score
from evolog.engine.held_out import summarise_test
from evolog.engine.scoreboard import Column
from evolog.events.tasks import Task

RUNS = 2000
WITHIN = 0.02
# How many test tasks have each label, and how often each candidate is right on them.
LABELS = {
    "6 rare of 120": ([114, 6], [0.95, 0.6]),
    "2 rare of 40": ([38, 2], [0.9, 0.5]),
    "a long tail": ([60, 30, 12, 6, 3, 2, 1, 1], [0.9, 0.8, 0.7, 0.6, 0.5, 0.5, 0.4, 0.4]),
    "12 even labels": ([15] * 12, [0.8] * 12),
    "40 labels of two tasks": ([2] * 40, [0.6] * 40),
    "77 labels of one task": ([1] * 77, [0.6] * 77),
}


def lifts(metric, sizes, winner, baseline, runs=RUNS, **options):
    """The lift of each simulated test, between candidates with these chances for each label."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    tasks = [Task(id=str(n), prompt=str(n), stratum=str(own)) for n, own in enumerate(labels)]
    stream = np.random.default_rng(0)

    def column(chances):
        right = stream.random(len(labels)) < np.array(chances)[labels]
        other = (labels + stream.integers(1, max(len(sizes), 2), len(labels))) % len(sizes)
        answers = zip(right, np.where(right, labels, other), strict=True)
        scores = [Score(float(r), "scored", None, str(a), 1, 1, None, None) for r, a in answers]
        return Column(scores, tasks)

    for _ in range(runs):
        columns = {"winner": column(winner), "baseline": column(baseline)}
        yield summarise_test(columns, tasks, 0, "baseline", metric, **options).lift


def false_gains(metric, sizes, chances, runs=RUNS):
    return 100 * np.mean([lift.low > 0 for lift in lifts(metric, sizes, chances, chances, runs)])


def false_as_good(tasks, accuracy, runs=RUNS):
    """The cheaper candidate is worse by only just more than `WITHIN`, the hardest case."""
    found = lifts(
        "mean", [tasks], [accuracy - WITHIN - 1e-6], [accuracy], runs, against_margin=True
    )
    return 100 * np.mean([lift.low >= -WITHIN for lift in found])


def measure():
    gains = {
        f"{metric}, {name}: per cent false gains": false_gains(metric, *world)
        for metric in ("mean", "balanced", "macro-f1")
        for name, world in LABELS.items()
    }
    return gains | {
        f"{tasks} tasks at {accuracy}: per cent wrongly as good": false_as_good(tasks, accuracy)
        for tasks in (50, 300, 1000)
        for accuracy in (0.7, 0.95, 1)
    }
