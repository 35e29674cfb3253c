"""What equal quality costs where children depend on their parents: the race alone, in many worlds.

A whole search takes seconds, which allows too few worlds to tell two points of accuracy from
luck. Here the simulated world's scores go straight to the race, in the engine's order of moves.
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np

from bench import world
from evolog.engine.racing import Race
from evolog.methods.mflow.controller import parent_odds

WORLDS = 3000
TASKS, PROPOSALS = 100, 20
RACED_PROPOSALS = (20, 30, 38, 50)


def the_best(scores):
    return {int(np.argmax(scores)): 1}


# Repeats, workers, the chance of each candidate to be a parent, and whether a child inherits.
SHAPES = {
    "one pass, the best as parent": (1, 2, the_best, True),
    "five passes, MFlow's parents": (5, 1, parent_odds, True),
    "one pass, nothing inherited": (1, 2, the_best, False),
}


def search(seed, shape, proposals, exhaustive=False):
    """The winner's true accuracy, and the episodes that it took."""
    repeats, workers, odds_of, inherits = SHAPES[shape]
    race, stream = Race(TASKS, repeats, exhaustive), np.random.default_rng(seed)
    difficulty = stream.normal(0, world.DIFFICULTY, TASKS)
    skills, scores, sizes, parents = [], [], {}, {}

    def add(skill, size):
        odds = np.exp(skill - difficulty + stream.normal(0, world.QUIRK, TASKS))
        scores.append((stream.random((repeats, TASKS)) < odds / (1 + odds)).ravel() * 1.0)
        sizes[len(skills)] = race.full if exhaustive else size
        skills.append(skill)

    def step(closing=False):
        columns = {n: scores[n][:size] for n, size in sizes.items()}
        ranking = race.judge(columns, parents, closing=closing)
        sizes.update(ranking.allotted)
        return ranking

    add(0, TASKS)
    for _ in range(proposals // workers):
        odds = odds_of(list(step().outlooks.values()))
        step()
        for parent in stream.choice(list(odds), workers, p=list(odds.values())):
            parents[len(skills)] = parent
            moved = stream.normal(-world.STEP / 3, world.STEP)
            add(skills[parent] * inherits + moved, race.next_size(0))
    while (ranking := step(closing=True)).allotted:
        pass
    return 100 * world.accuracy(skills[ranking.leader_id]), sum(sizes.values())


def outcomes(seed, shape):
    """Of `--exhaustive`, and then of each number of raced proposals."""
    raced = [search(seed, shape, proposals) for proposals in RACED_PROPOSALS]
    return [search(seed, shape, PROPOSALS, exhaustive=True), *raced]


def compare(worlds):
    (goal, *accuracies), (full, *episodes) = worlds.mean(axis=0).T
    assert accuracies[0] < goal < accuracies[-1], "RACED_PROPOSALS must bracket the goal"
    return {
        "accuracy, --exhaustive": goal,
        "accuracy, raced": accuracies[0],
        "times fewer episodes": full / episodes[0],
        "proposals to match it": np.interp(goal, accuracies, RACED_PROPOSALS),
        "times fewer episodes then": full / np.interp(goal, accuracies, episodes),
    }


def measure():
    figures, stream = {}, np.random.default_rng(0)
    with ProcessPoolExecutor() as pool:
        for name in SHAPES:
            worlds = np.array(list(pool.map(outcomes, range(WORLDS), repeat(name), chunksize=50)))
            figures |= {f"{name}: {figure}": value for figure, value in compare(worlds).items()}
            resamples = (compare(stream.choice(worlds, WORLDS)) for _ in range(200))
            figures[f"{name}: its standard error"] = np.std(
                [resample["times fewer episodes then"] for resample in resamples]
            )
    return figures
