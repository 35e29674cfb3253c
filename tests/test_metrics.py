"""The metric decides the race, the winner and the lift."""

import re

import numpy as np
import pytest

import evolog
from bench.verdicts import LABELS, false_as_good, false_gains
from evolog.tasks.metrics import episode_values
from tests.support import sums
from tests.support.runs import cli

PAYMENTS = [
    {"prompt": f"Payment {n} went through", "answer": "fraud" if n % 20 == 0 else "fine"}
    for n in range(400)
]


def screener(call):
    """Without skill it passes everything. With it, it finds all fraud, and flags 1 in 10 others."""
    if not (found := re.search(r"Payment (\d+)", call.prompt)):
        return "Ready."
    suspicious = int(found[1]) % 20 == 0 or int(found[1]) % 10 == 3
    return "fraud" if suspicious and "skill" in call.text else "fine"


@pytest.fixture
def screen(search):
    script = sums.proposing(sums.fenced(sums.program(1)), solver=screener)
    start = "async def solve(task):\n    return await ask(task.prompt)"
    return lambda **options: search(script, PAYMENTS, start, candidates=1, **options)


def test_a_rare_label_counts_by_default(screen, caplog):
    run = screen()
    summary = run.summary()
    assert "the metric is balanced accuracy" in caplog.text
    assert (summary.metric, summary.baseline.test, summary.lift.verdict) == (
        "balanced",
        0.5,
        "gain",
    )
    assert summary.baseline.test_low < 0.45 < 0.55 < summary.baseline.test_high
    recalls = {row.label: row.recall for row in summary.breakdown.labels}
    assert recalls["fraud"] == 1
    assert summary.best.test == pytest.approx((1 + recalls["fine"]) / 2, abs=1e-6)
    assert "It most often took fine for fraud" in cli("status", run.folder).stdout


def test_a_plain_mean_prefers_the_candidate_that_finds_nothing(screen):
    assert screen(metric="mean").summary().lift.verdict == "baseline_won"


def test_macro_f1_counts_false_alarms_under_the_users_own_grader(screen):
    summary = screen(metric="macro-f1", grader=lambda task, answer: answer == task.answer).summary()
    f1s = [2 / (1 / row.recall + 1 / row.precision) for row in summary.breakdown.labels]
    assert summary.best.test == pytest.approx(sum(f1s) / 2, abs=1e-5)
    assert summary.best.test > summary.baseline.test


def test_a_bundle_is_evaluated_by_the_metric_that_chose_it(screen, tmp_path):
    run = screen(metric="macro-f1")
    later = [row | {"prompt": f"{row['prompt']} today"} for row in PAYMENTS[:60]]
    scored = evolog.evaluate(run.folder, later, out=tmp_path / "new", base_url=run.endpoint.url)
    assert scored.summary().metric == "macro-f1"
    assert "For a task, it takes 1 call and 120 tokens." in cli("status", scored.folder).stdout


def test_a_fork_ranks_again_under_another_metric_without_paying_again(screen, tmp_path):
    run = screen()
    fork = evolog.resume(evolog.fork(run, tmp_path / "fork", metric="mean"))
    assert fork.summary().lift.verdict == "baseline_won"


def test_the_values_of_the_episodes_have_the_metric_as_their_mean():
    labels, given = list("aaaabbc"), ["a", "a", "b", None, "b", "a", "a"]
    scores = np.array([float(own == said) for own, said in zip(labels, given, strict=True)])
    assert episode_values("balanced", labels, given, scores).mean() == pytest.approx(1 / 3)
    assert episode_values("macro-f1", labels, given, scores).mean() == pytest.approx(1 / 3)
    given[-1], scores[-1] = "c", 1
    f1 = (4 / 7 + 1 / 2 + 1) / 3
    assert episode_values("macro-f1", labels, given, scores).mean() == pytest.approx(f1)


@pytest.mark.parametrize("metric", ["balanced", "macro-f1"])
@pytest.mark.parametrize("labels", ["6 rare of 120", "77 labels of one task"])
def test_equal_candidates_seldom_show_a_gain(metric, labels):
    assert false_gains(metric, *LABELS[labels], runs=200) <= 5


def test_a_worse_candidate_is_seldom_called_as_good():
    assert false_as_good(300, 1, runs=200) <= 5


def test_a_metric_of_labels_is_refused_for_other_answers(tmp_path):
    with pytest.raises(evolog.BadInput, match="needs one label for each task"):
        evolog.dry_run(sums.tasks(), model="m", metric="balanced")


def test_a_large_file_is_measured_on_as_many_tasks_as_the_precision_needs():
    def sizes(count, **options):
        found = evolog.dry_run(sums.tasks(count), model="m", **options).sizes
        return found["train"], found["validation"], found["test"]

    assert sizes(200) == (50, 80, 70)
    assert sizes(5000) == (3800, 400, 800)
    assert sizes(5000, test_frac=0.5) == (2100, 400, 2500)
    assert sizes(5000, train_frac=0.1, test_frac=0.1) == (500, 4000, 500)
