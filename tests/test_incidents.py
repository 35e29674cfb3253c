"""An incident at the endpoint is never a score, and one task's own trouble never stops a run."""

import json
import re
from collections import Counter

import pytest
from aiohttp import web

import evolog
from evolog.models import throttle
from tests.support import sums
from tests.support.endpoint import completion, error
from tests.support.runs import artifacts, cli, events, read

TASKS = sums.tasks(24)
SMALL = {"tasks": TASKS, "method": "mflow", "candidates": 2, "outage_timeout": 0.1}
JUDGED = {"grader": "judge", "rubric": "Is it right?", "judge_model": "judge"}
BLOCK = "This resource is blocked, as its use may go against the content policy."
INCIDENTS = {
    "block": lambda: error(403, BLOCK),
    "blank": lambda: "",
    "no tokens": lambda: completion("", "length", {"prompt_tokens": 9, "completion_tokens": 0}),
    "bad request": lambda: error(400, "Provider returned error"),
    "outage": lambda: error(504),
}
POISONS = {
    "too large": lambda: error(429, "Request too large for the limit on tokens per min"),
    "gateway timeout": lambda: error(504),
    "firewall": lambda: web.Response(text="<html>Blocked</html>", status=403),
}


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(throttle, "_LONGEST_BACKOFF_S", 0.02)


def world(call):
    if call.model != "judge":
        return sums.world(call)
    parts = re.findall(r"<(?:reference|response)-\w+>\n(.*?)\n</", call.prompt, re.S) or ["", ""]
    is_right = parts[0].split()[-1:] == parts[1].split()[-1:]
    return json.dumps({"reasoning": "Checked.", "score": str(int(is_right))})


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.fixture
def healthy(search, known):
    """The run that meets no trouble, made once for each set of options."""

    def run(**options):
        if repr(options) not in known:
            known[repr(options)] = search(world, **SMALL | options)
        return known[repr(options)]

    return run


def prompts_of(run, split):
    ids = events(run.folder, "tasks_split")[0][split]
    tasks = {task["id"]: task["prompt"] for task in events(run.folder, "tasks_loaded")[0]["tasks"]}
    return [tasks[name] for name in ids]


def lasting(fault, begins):
    """A world in which each call that `begins` picks out starts an incident for its model."""
    down = set()

    def script(call):
        if begins(call):
            down.add(call.model)
        return fault() if call.model in down else world(call)

    return script


def assert_resumes_as_if_healthy(run, whole):
    assert run.summary().status == "paused"
    assert {e["outcome"] for e in events(run.folder, "episode_finished")} <= {"scored"}
    run.endpoint.script = world
    assert artifacts(evolog.resume(run.folder).folder) == artifacts(whole.folder)


@pytest.mark.parametrize(
    ("incident", "first", "concurrency"),
    [
        ("block", 0, 32),
        ("blank", 2, 32),
        ("block", 15, 1),
        ("no tokens", 15, 32),
        ("bad request", 25, 4),
    ],
)
def test_an_incident_pauses_the_run_whenever_it_begins(
    search, healthy, incident, first, concurrency
):
    script = lasting(INCIDENTS[incident], lambda call: call.number >= first)
    assert_resumes_as_if_healthy(search(script, **SMALL, concurrency=concurrency), healthy())


@pytest.mark.parametrize(
    ("incident", "part"),
    [
        ("outage", "solver"),
        ("block", "solver"),
        ("blank", "proposer"),
        ("outage", "proposer"),
        ("blank", "test"),
        ("outage", "test"),
    ],
)
def test_an_incident_that_spares_only_earlier_requests_is_no_score(search, healthy, incident, part):
    held_out = prompts_of(healthy(), "test")

    def script(call):
        is_hit = call.model == part or (
            part == "test" and any(prompt in call.text for prompt in held_out)
        )
        return INCIDENTS[incident]() if is_hit and not call.is_preflight else world(call)

    assert_resumes_as_if_healthy(search(script, **SMALL), healthy())


@pytest.mark.parametrize(("role", "first"), [("judge", 45), ("proposer", 3)])
def test_an_incident_of_one_role_is_no_score(search, healthy, role, first):
    seen = Counter()

    def begins(call):
        seen[call.model] += 1
        return call.model == role and seen[role] >= first

    run = search(lasting(INCIDENTS["block"], begins), **SMALL, **JUDGED)
    assert_resumes_as_if_healthy(run, healthy(**JUDGED))


@pytest.mark.parametrize(("incident", "concurrency"), [("blank", 1), ("block", 32)])
def test_a_partial_incident_changes_no_artifact(search, healthy, incident, concurrency):
    attempts = Counter()

    def script(call):
        attempts[call.text] += 1
        is_hit = not call.is_preflight and sums.chance(call.text, attempts[call.text]) < 40
        return INCIDENTS[incident]() if is_hit else world(call)

    run = search(script, **SMALL, concurrency=concurrency)
    assert run.status().spend.failed > 10
    assert artifacts(run.folder) == artifacts(healthy().folder)


def test_an_incident_during_an_evaluation_is_no_score(serve, healthy, tmp_path):
    endpoint = serve(lasting(INCIDENTS["blank"], lambda call: call.number == 6))
    unseen = sums.tasks(40)[24:]
    run = evolog.evaluate(healthy().folder, unseen, out=tmp_path / "hit", base_url=endpoint.url)
    assert run.summary().status == "paused"
    endpoint.script = world
    whole = evolog.evaluate(healthy().folder, unseen, out=tmp_path / "whole", base_url=endpoint.url)
    assert evolog.resume(run.folder).summary() == whole.summary()


@pytest.mark.parametrize(
    ("poison", "split", "options"),
    [
        ("too large", "validation", {}),
        ("gateway timeout", "test", {}),
        ("gateway timeout", "validation", {"concurrency": 1}),
        ("firewall", "test", {}),
        ("too large", "validation", {"method": "metan"}),
        ("too large", "validation", {"method": "reflect"}),
        ("too large", "validation", JUDGED),
    ],
)
def test_a_task_that_is_never_answered_is_set_aside(search, healthy, poison, split, options):
    prompt, role = prompts_of(healthy(), split)[1], options.get("judge_model", "solver")

    def script(call):
        return POISONS[poison]() if call.model == role and prompt in call.text else world(call)

    run = search(script, **SMALL | options)
    summary = read(run.folder)
    assert summary["status"] == "done"
    # Only a candidate that shows the task as an example suffers for it.
    assert summary["episodes"]["unusable"] == 0 or options == {"method": "reflect"}
    assert summary["lift"]["test"] is not None
    (aside,) = summary["set_aside"]
    assert aside in cli("status", run.folder).stdout
    assert evolog.replay(run.folder, run.folder / "again").decisions_checked


@pytest.mark.parametrize("method", ["reflect", "metan"])
def test_such_a_task_among_the_samples_does_not_block_the_proposer(search, healthy, method):
    prompt = prompts_of(healthy(), "train")[0]
    run = search(
        lambda call: POISONS["too large"]() if prompt in call.text else world(call),
        **SMALL | {"method": method, "train_frac": 0.15, "candidates": 1},
    )
    assert (run.summary().status, run.summary().proposals["kept"]) == ("done", 1)


def test_an_evaluation_sets_such_a_task_aside_too(serve, healthy, tmp_path):
    unseen = sums.tasks(30)[24:]
    endpoint = serve(
        lambda c: POISONS["too large"]() if unseen[0]["prompt"] in c.text else world(c)
    )
    given = {"out": tmp_path, "base_url": endpoint.url, "concurrency": 1}
    summary = evolog.evaluate(healthy().folder, unseen, **given).summary()
    assert (summary.status, summary.count) == ("done", 5)


def test_a_candidate_whose_own_requests_are_too_large_is_at_fault(search):
    def script(call):
        return (
            POISONS["too large"]()
            if "skill 99" in call.text and call.model == "solver"
            else own(call)
        )

    own = sums.proposing(sums.fenced(sums.program(99)))
    run = search(script, **SMALL | {"candidates": 1})
    assert (run.summary().status, events(run.folder, "tasks_set_aside")) == ("done", [])
    assert run.summary().episodes["unusable"] > 0


@pytest.mark.parametrize("method", ["adas", "mflow", "metan"])
def test_a_proposer_that_is_always_cut_off_pauses_and_is_named(search, method):
    script = sums.proposing(completion("<think>First", "length"))
    status = search(script, **SMALL | {"method": method, "start": sums.program(50)}).status()
    assert status.stop_reason == "starved"
    assert "--proposer-max-tokens" in status.message and "--proposer-options" in status.message


def swapping(before, after, role="solver"):
    """From its 15th call a role is answered by another model. The solver's text says which."""
    seen = Counter()

    def script(call):
        seen[call.model] += 1
        name = after if call.model == role and seen[role] >= 15 else before
        said = f"{name} speaks. " if call.model == "solver" else ""
        return completion(said + world(call)) | {"model": name}

    return script


@pytest.mark.parametrize(
    ("before", "after", "role"), [("solver", "new", "solver"), ("old", "new", "judge")]
)
def test_a_change_of_model_pauses_until_it_is_accepted(search, before, after, role):
    run = search(swapping(before, after, role), **SMALL, **JUDGED)
    assert {reply["model"] for reply in events(run.folder, "call_answered")} == {before, after}
    calls = len(run.endpoint.calls)
    assert "--accept-model" in cli("resume", run.folder, status=3).stderr
    assert len(run.endpoint.calls) == calls
    cli("resume", run.folder, "--accept-model")


@pytest.mark.parametrize(("before", "after"), [("old", "new"), ("old", "solver")])
def test_measuring_again_uses_no_reply_of_the_old_model(search, tmp_path, before, after):
    run = search(swapping(before, after), **SMALL)
    fork = evolog.resume(evolog.fork(run.folder, tmp_path / "fork", remeasure=True).folder)
    results = cli("sql", fork.folder, "SELECT DISTINCT result FROM episodes").stdout
    assert fork.summary().status == "done"
    assert f"{after} speaks" in results and f"{before} speaks" not in results


def test_a_model_that_changes_back_pauses_the_fork_too(search, tmp_path):
    run = search(swapping("old", "new"), **SMALL)
    run.endpoint.script = swapping("old", "old")
    fork = evolog.resume(evolog.fork(run.folder, tmp_path / "fork", remeasure=True).folder)
    assert fork.summary().stop_reason == "model_changed"


def test_a_refused_option_of_the_users_own_pauses_at_once(search):
    def script(call):
        refused = "response_format" in call.body
        return error(400, "response_format is not supported") if refused else world(call)

    run = search(script, **SMALL, model_options={"response_format": {"type": "json_object"}})
    assert run.summary().stop_reason == "refused"
    assert len(run.endpoint.calls) < 8
