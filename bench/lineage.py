"""What equal quality costs where children depend on their parents: the race alone, in many worlds.

A whole search takes seconds, which allows too few worlds to tell two points of accuracy from
luck. Here the simulated world's scores go straight to the race, in the engine's order of moves.
"""

import numpy as np

from bench import world
from evolog.engine.racing import Race
from evolog.methods.mflow.controller import parent_odds

WORLDS = 1000
TASKS, PROPOSALS = 100, 20
RACED_PROPOSALS = (20, 26, 32, 38)
# Repeats, workers, and the chance of each candidate to be a parent.
SHAPES = {
    "one pass, the best as parent": (1, 2, lambda scores: {int(np.argmax(scores)): 1}),
    "five passes, MFlow's parents": (5, 1, parent_odds),
}


def search(seed, shape, proposals, exhaustive=False):
    """The winner's true accuracy, and the episodes that it took."""
    repeats, workers, odds_of = shape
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
        judgement = race.judge(columns, parents, closing=closing)
        sizes.update(judgement.allotted)
        return judgement

    add(0, TASKS)
    for _ in range(proposals // workers):
        odds = odds_of(list(step().outlooks.values()))
        step()
        for parent in stream.choice(list(odds), workers, p=list(odds.values())):
            parents[len(skills)] = parent
            add(skills[parent] + stream.normal(-world.STEP / 3, world.STEP), race.next_size(0))
    while (judgement := step(closing=True)).allotted:
        pass
    return 100 * world.accuracy(skills[judgement.leader_id]), sum(sizes.values())


def mean(*arguments):
    return np.mean([search(seed, *arguments) for seed in range(WORLDS)], axis=0)


def measure():
    figures = {}
    for name, shape in SHAPES.items():
        goal, full = mean(shape, PROPOSALS, True)
        accuracies, episodes = np.transpose([mean(shape, count) for count in RACED_PROPOSALS])
        assert accuracies[0] < goal < accuracies[-1], "RACED_PROPOSALS must bracket the goal"
        figures |= {
            f"{name}: accuracy, --exhaustive": goal,
            f"{name}: accuracy, raced": accuracies[0],
            f"{name}: times fewer episodes": full / episodes[0],
            f"{name}: proposals to match it": np.interp(goal, accuracies, RACED_PROPOSALS),
            f"{name}: times fewer episodes then": full / np.interp(goal, accuracies, episodes),
        }
    return figures
