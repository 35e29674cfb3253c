"""The race on scores alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolog.engine.fit import STEP, AdditiveFit, Belief, TreePosterior
from evolog.engine.racing import Race


def run(scores, tasks):
    """The winner, and the episodes that each candidate was given."""
    race = Race(tasks, scores.shape[1] // tasks)
    sizes = dict.fromkeys(range(len(scores)), race.next_size(0))
    while True:
        columns = {n: scores[n, :size] for n, size in sizes.items()}
        ranking = race.judge(columns, {}, closing=True)
        if not ranking.allotted:
            return ranking.leader_id, list(sizes.values())
        assert all(sizes[n] < size <= race.full for n, size in ranking.allotted.items())
        sizes |= ranking.allotted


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


@pytest.mark.parametrize(("scale", "shift"), [(100, 0), (8, 2), (3, -3), (1e-200, -1e-200)])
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
    assert min(sizes[:2]) >= 40


def test_a_clearly_better_candidate_wins_for_a_fraction_of_the_episodes():
    races = [run(outcomes(seed, [0.5] * 9 + [0.8], 200), 200) for seed in range(100)]
    assert sum(winner == 9 for winner, _ in races) >= 90
    assert np.mean([sum(sizes) for _, sizes in races]) < 2000 / 3


def family(parent, children, episodes=100):
    """A parent that has met every task, and children with the given scores."""
    scores = {"parent": np.resize(parent, episodes).astype(float)}
    scores |= {f"child {n}": np.array(child, float) for n, child in enumerate(children)}
    return scores, dict.fromkeys(list(scores)[1:], "parent")


def test_a_lucky_first_block_moves_the_outlook_little_and_a_long_run_of_wins_far():
    race = Race(100)
    lucky = race.judge(*family([1, 0], [[1] * 6 + [0, 0]]), closing=False)
    assert lucky.estimates["child 0"] > 0.7
    assert lucky.outlooks["parent"] < lucky.outlooks["child 0"] < 0.6
    proven = race.judge(*family([1, 0], [[1] * 64]), closing=False)
    assert proven.outlooks["child 0"] > 0.9


def test_relatives_guide_the_search_but_never_the_ranking():
    scores, parents = family([1, 1, 0], [[0, 1, 0, 0] * 3, [0, 0, 1] * 4, [0, 1] * 8])
    related, apart = (Race(100).judge(scores, p, closing=False) for p in (parents, {}))
    assert related.outlooks["parent"] < apart.outlooks["parent"] - 0.01
    assert (related.leader_id, related.estimates) == (apart.leader_id, apart.estimates)
    assert Race(100).judge(scores, parents, closing=True) == Race(100).judge(
        scores, {}, closing=True
    )


def test_a_child_that_only_crashes_is_not_held_against_its_parent():
    scores, parents = family([1, 1, 0], [[0] * 8])
    related, apart = (
        Race(100).judge(scores, p, closing=False, broken={"child 0"}) for p in (parents, {})
    )
    assert related == apart


@given(st.integers(0, 999), st.integers(1, 12))
def test_the_outlook_is_the_exact_posterior_of_the_tree(seed, size):
    stream = np.random.default_rng(seed)
    means, variances = stream.uniform(0.45, 0.55, size), stream.uniform(0.001, 0.05, size)
    parents = {n: int(stream.integers(n)) for n in range(1, size) if stream.random() < 0.8}
    precision = np.diag(1 / variances)
    for pair in parents.items():
        precision[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]]) / STEP**2
    covariance = np.linalg.inv(precision)

    outlook = TreePosterior(dict(enumerate(map(Belief, means, variances))), parents)
    assert list(outlook.means.values()) == pytest.approx(covariance @ (means / variances))
    assert list(outlook.variances.values()) == pytest.approx(covariance.diagonal())
    assert list(outlook.covariances(size - 1).values()) == pytest.approx(covariance[-1])


def test_a_tie_on_tasks_that_everyone_passes_says_less_than_a_tie_on_telling_ones():
    others = {f"other {n}": np.r_[np.ones(8), outcomes(n, [0.5], 32)[0]] for n in range(6)}
    easy = AdditiveFit(others | {"new": np.ones(8)}, 40)
    telling = AdditiveFit(
        {n: s[::-1] for n, s in others.items()} | {"new": np.resize([1.0, 0], 8)}, 40
    )
    assert easy.beliefs["new"].variance > 1.5 * telling.beliefs["new"].variance


def test_a_lucky_leader_is_measured_further_though_its_family_speaks_against_it():
    scores, parents = family([1, 1, 1, 0], [[0, 1] * 50] * 3)
    scores["lucky"], parents["lucky"] = np.ones(8), "child 0"
    ranking = Race(100).judge(scores, parents, closing=False)
    assert (ranking.leader_id, ranking.favourite_id) == ("lucky", "parent")
    assert ranking.allotted["lucky"] == 12


def test_a_worse_candidate_does_not_win_on_cost_where_both_are_free():
    scores = {"worse": np.array([0.0] * 12 + [1] * 88), "better": np.array([0.0] * 10 + [1] * 90)}
    race = Race(100)
    ranking = race.judge(scores, {}, closing=True)
    costs = dict.fromkeys(scores, 0.0)
    assert race.prefer_cheaper(ranking, scores, costs, within=0.05).leader_id == "better"
