"""The race on scores alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolog.engine.racing import Race


def run(scores, tasks):
    """The winner, and the episodes that each candidate was given."""
    race = Race(tasks, scores.shape[1] // tasks)
    sizes = dict.fromkeys(range(len(scores)), race.next_size(0))
    while True:
        judgement = race.judge({n: scores[n, :size] for n, size in sizes.items()}, closing=True)
        if not judgement.allotted:
            return judgement.leader_id, list(sizes.values())
        assert all(sizes[n] < size <= race.full for n, size in judgement.allotted.items())
        sizes |= judgement.allotted


def outcomes(seed, accuracies, episodes):
    draws = np.random.default_rng(seed).random((len(accuracies), episodes))
    return (draws < np.array(accuracies)[:, None]).astype(float)


@given(
    st.integers(0, 999),
    st.lists(st.floats(0, 1), min_size=1, max_size=8),
    st.integers(1, 90),
    st.integers(1, 3),
)
def test_every_race_ends_with_a_winner_that_met_every_task(seed, accuracies, tasks, repeats):
    winner, sizes = run(outcomes(seed, accuracies, tasks * repeats), tasks)
    assert sizes[winner] >= tasks


@pytest.mark.parametrize(("scale", "shift"), [(100, 0), (8, 2), (3, -3)])
def test_the_scale_of_the_scores_changes_nothing(scale, shift):
    for seed in range(20):
        scores = outcomes(seed, [0.5, 0.6, 0.3, 0.65, 0.55], 100)
        assert run(scores * scale + shift, 100) == run(scores, 100)


def test_a_hopeless_candidate_costs_one_block_and_a_close_one_more():
    scores = np.tile([1.0, 1, 1, 0], (3, 25))
    scores[1] = np.roll(scores[1], 1)
    scores[2] = 0
    _, sizes = run(scores, 100)
    assert sizes[2] == 8
    assert min(sizes[:2]) >= 64


def test_a_clearly_better_candidate_wins_for_a_fraction_of_the_episodes():
    races = [run(outcomes(seed, [0.5] * 9 + [0.8], 200), 200) for seed in range(100)]
    assert sum(winner == 9 for winner, _ in races) >= 90
    assert np.mean([sum(sizes) for _, sizes in races]) < 2000 / 3
