"""What earlier releases wrote opens whole, and goes on without paying for a recorded reply."""

import shutil

import pytest

import evolog
from evolog.options import Conditions, Settings
from tests.support import lineage, sums
from tests.support.runs import (
    GOLDEN,
    GOLDEN_RUNS,
    assert_answers_agree,
    assert_replays,
    cli,
    copy_until,
    events,
    prompts_tested,
    read,
)


def script_of(method):
    if method != "metan":
        return sums.world
    return lineage.lineage({case["prompt"]: case["answer"] for case in lineage.invented_cases()})


def replies(folder):
    return len(events(folder, "call_answered"))


@pytest.mark.parametrize("name", GOLDEN_RUNS)
def test_the_views_the_queries_and_the_page_agree_on_every_golden_log(name):
    run = evolog.open_run(GOLDEN / name)
    assert_answers_agree(run)
    raced = run.sql("SELECT count(*) FROM episodes WHERE part = 'validation'").rows
    assert raced == [(sum(row.episodes for row in run.archive()),)]


@pytest.mark.parametrize("method", [run.name for run in sorted(GOLDEN.glob("3/*/"))])
@pytest.mark.parametrize("share", [0.1, 0.45, 0.75, 0.97])
def test_a_killed_run_of_the_last_release_goes_on_in_place(serve, tmp_path, method, share):
    golden, endpoint = GOLDEN / "3" / method, serve(script_of(method))
    answered = events(golden, "call_answered")
    folder = copy_until(golden, tmp_path / "run", answered[int(share * len(answered))]["seq"])
    recorded, before = replies(folder), [row.id for row in evolog.open_run(folder).archive()]
    run = evolog.resume(folder, base_url=endpoint.url)
    assert run.summary().status == "done"
    assert [row.id for row in run.archive()][: len(before)] == before
    assert len(endpoint.calls) == replies(folder) - recorded
    # Work that was done again under new keys would leave recorded replies unused.
    unused = """SELECT count(*) FROM calls WHERE role = 'solver' AND phase != 'preflight'
        AND key NOT IN (SELECT call_key FROM episode_calls)"""
    assert run.sql(unused).rows == [(0,)]
    assert_replays(folder)


@pytest.mark.parametrize("name", ["1/adas", "1/mflow", "2/adas", "2/mflow"])
def test_a_run_that_was_raced_another_way_goes_on_through_a_fork(serve, tmp_path, name):
    old, endpoint = shutil.copytree(GOLDEN / name, tmp_path / "old"), serve()
    if not evolog.replay(old, tmp_path / "checked").decisions_checked:
        refusal = cli("resume", old, candidates=4, base_url=endpoint.url, status=2)
        assert "evolog fork" in refusal.stderr
    fork = evolog.fork(old, tmp_path / "fork", candidates=4, base_url=endpoint.url)
    assert not events(fork.folder, "episode_finished")  # Today's grader reads every reply again.
    assert sum(evolog.resume(fork.folder).summary().proposals.values()) == 4
    before = [row["id"] for row in read(old, "archive/index.json")["candidates"]]
    assert [row.id for row in fork.archive()][: len(before)] == before
    assert len(endpoint.calls) == replies(fork.folder) - replies(old)
    assert fork.summary().baseline.validation == read(old)["baseline"]["validation"]
    assert_replays(fork.folder)


@pytest.mark.parametrize("start", ["", "best.json"])
@pytest.mark.parametrize(("rows", "exploratory"), [(90, False), (21, True)])
def test_the_rows_that_an_old_run_was_tested_on_are_known_from_its_log(
    search, start, rows, exploratory
):
    old = GOLDEN / "3" / "adas"
    run = search(start=old / start, tasks=sums.tasks(rows), candidates=0)
    assert bool(prompts_tested(evolog.open_run(old)) & prompts_tested(run)) == exploratory
    assert run.summary().lift.exploratory == exploratory


def test_a_log_outlives_the_options_that_it_was_written_with(search, monkeypatch):
    for group in (Settings, Conditions):
        stored = group.stored
        monkeypatch.setattr(group, "stored", lambda self, f=stored: f(self) | {"retired": 7})
    run = search(start=sums.program(40), max_calls=20)
    monkeypatch.undo()
    assert events(run.folder, "run_started")[0]["settings"]["retired"] == 7
    assert events(run.folder, "conditions_set")[0]["conditions"]["retired"] == 7
    assert "paused" in cli("status", run.folder).stdout
    assert evolog.resume(run, max_calls=999).summary().status == "done"
    assert_replays(run.folder)
