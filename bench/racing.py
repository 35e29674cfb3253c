"""Racing on real outcomes: episodes saved, and held-out score lost, against scoring in full."""

import csv
import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from evolog.engine.racing import Race

SPLITS = 1000
SEARCHES = ("aflow-gsm8k", "aflow-drop", "aflow-mbpp")
GROUPS = {
    "AFlow searches, five passes": [f"repeats/{name}" for name in SEARCHES],
    "AFlow searches, one pass": list(SEARCHES),
    "leaderboards, shuffled": ["lawbench-3-3", "bfcl-ast-models"],
}


def load(path):
    """Scores by candidate, repeat and task. Of repeated runs, the candidates that have five."""
    runs = defaultdict(list)
    with path.open() as file:
        for name, *scores in list(csv.reader(file))[1:]:
            runs[name.partition("/rep")[0]].append(scores)
    repeats = min(max(map(len, runs.values())), 5)
    return np.array([rows[:repeats] for rows in runs.values() if len(rows) >= repeats], float)


def raced(scores, tasks):
    """The winner and the episodes used, with candidates arriving one by one as in a search."""
    race, sizes, parents = Race(tasks, scores.shape[1] // tasks), {}, {}

    def step(closing):
        columns = {n: scores[n, :size] for n, size in sizes.items()}
        ranking = race.judge(columns, parents, closing=closing)
        sizes.update(ranking.allotted)
        return ranking

    sizes[0] = race.next_size(0)
    step(closing=True)  # The starting candidate is the baseline, and is scored on every task.
    for arrival in range(1, len(scores)):
        favourite = step(closing=False).favourite_id
        step(closing=False)
        sizes[arrival], parents[arrival] = race.next_size(0), favourite
    while (ranking := step(closing=True)).allotted:
        pass
    return ranking.leader_id, sum(sizes.values())


def compare(outcomes, shuffled):
    used = full = loss = 0
    for seed in range(SPLITS):
        stream = np.random.default_rng(seed)
        ordered = stream.permutation(outcomes) if shuffled else outcomes
        tasks = stream.permutation(ordered.shape[2])
        cut = round(len(tasks) * 2 / 3)
        validation = ordered[:, :, tasks[:cut]].reshape(len(ordered), -1)
        held_out = ordered[:, :, tasks[cut:]].mean(axis=(1, 2))
        winner, episodes = raced(validation, cut)
        used, full = used + episodes, full + validation.size
        loss += held_out[validation.mean(axis=1).argmax()] - held_out[winner]
    return full / used, 100 * loss / SPLITS


def measure():
    if "EVOLOG_DATA" not in os.environ:
        raise SystemExit("Set EVOLOG_DATA to the folder that holds outcomes/.")
    figures = {}
    for group, names in GROUPS.items():
        folder = Path(os.environ["EVOLOG_DATA"], "outcomes")
        results = [compare(load(folder / f"{name}.csv"), "shuffled" in group) for name in names]
        for name, (ratio, loss) in [
            (group, np.mean(results, axis=0)),
            *zip(names, results, strict=True),
        ]:
            figures[f"{name}: times fewer episodes"] = ratio
            figures[f"{name}: held-out points lost"] = loss
    return figures
