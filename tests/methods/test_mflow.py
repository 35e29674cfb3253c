import json

import pytest

import evolog
from evolog.methods.mflow.controller import parent_odds, stable_rounds
from tests.support import sums
from tests.support.runs import events, read


def change(**parts):
    return "A change.\n" + sums.fenced(json.dumps(parts), "json")


def skilled(skill):
    return change(prompts={"agent": f"skill {skill}"}, modification=f"Set the skill to {skill}.")


def test_parent_odds():
    assert parent_odds([0.8, 0.7]) == pytest.approx({0: 0.766558, 1: 0.233442}, abs=1e-6)
    assert list(parent_odds([0.4] * 3).values()) == pytest.approx([1 / 3] * 3)
    expected = {1: 0.397056, 5: 0.290881, 3: 0.193478, 2: 0.118586}
    assert parent_odds([0.5, 0.8, 0.7, 0.75, 0.6, 0.78]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.5, 0.6, 0.7] + [0.4] * 4, 4),
        ([0.5, 0.6, 0.7] + [0.4] * 5, 5),
        ([0.5, 0.6, 0.7] + [0.4] * 4 + [0.55, 0.4], 1),
        ([0.5] * 5, 4),
        ([0.5] * 6, 5),
        ([0.7] * 6, 5),
    ],
)
def test_stable_rounds(scores, expected):
    assert stable_rounds(scores) == expected


def test_the_published_protocol_scores_every_round_in_five_passes(search):
    run = search(sums.proposing(skilled(90), skilled(10)), method="mflow", exhaustive=True)
    assert [(row.name, row.episodes) for row in run.archive()] == [
        ("Single agent", 100),
        ("Round 2", 100),
        ("Round 3", 100),
    ]
    assert len(run.endpoint.calls) == 2 + 300 + 2 + 2 * 14
    prompts = read(run.folder, "best.json")["candidate"]["prompts"]
    assert (prompts["agent"], len(prompts)) == ("skill 90", 5)  # Those left out stay.
    assert run.archive()[1].blast_radius == "L2_FAST"


def test_the_optimizer_sees_experience_failures_and_how_the_parent_ran(search):
    run = search(sums.proposing(skilled(1), skilled(2)), method="mflow", start=None)
    prompt = run.endpoint.prompts("proposer")[-1]
    assert prompt.count("<episode score=0>") == 3
    assert "run_agent(root)" in prompt
    assert "tasks rose and" in prompt
    if events(run.folder, "candidate_proposed")[-1]["origin"]["parent_id"] == run.archive()[0].id:
        assert "- Failed, score" in prompt


def test_it_converges_unless_told_not_to_and_crashes_do_not_count(search):
    same = [change(prompts={"agent": f"Variant {n}."}) for n in range(9)]
    for exhaustive in (False, True):
        run = search(sums.proposing(*same), method="mflow", candidates=9, exhaustive=exhaustive)
        assert (run.summary().stop_reason, run.summary().proposals["kept"]) == ("converged", 5)
    assert (
        search(sums.proposing(*same), method="mflow", candidates=9, early_stop=False)
        .summary()
        .stop_reason
        == "candidates"
    )
    crashes = [sums.fenced(f"async def solve(task):\n    return {n} / 0") for n in range(9)]
    run = search(sums.proposing(*crashes), method="mflow", candidates=9, exhaustive=True)
    assert run.summary().stop_reason == "candidates"
    assert {(row.episodes, row.state) for row in run.archive()[1:]} == {(8, "dropped")}


def test_a_change_names_only_the_profiles_that_it_changes_or_deletes(search):
    reply = change(profiles={"reviewer": None, "checker": {"objective": "skill 100"}})
    run = search(sums.proposing(reply), method="mflow", candidates=1)
    profiles = run.show(run.archive()[1].id).candidate.profiles
    assert set(profiles) == {"root", "solver", "independent", "checker"}


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (change(organisation={}), "Extra inputs"),
        (change(budget=10**6), "L0_FROZEN"),
        (change(profiles={"root": {"objective": "x", "tools": ["web"]}}), "do not exist: web"),
        (
            change(tools=[{"name": "t", "description": "d", "source": "x = 1"}]),
            "does not define run",
        ),
        (sums.fenced("{not json", "json"), "not one valid JSON"),
    ],
)
def test_an_invalid_proposal_gets_two_repairs(search, reply, told):
    run = search(sums.proposing(reply), method="mflow", candidates=1)
    assert [told in prompt for prompt in run.endpoint.prompts("proposer")] == [False, True, True]
    assert run.summary().proposals == {"kept": 0, "invalid": 1}


def test_duplicates_are_judged_by_content_and_their_filter_is_bounded(search):
    renamed = [change(prompts={"agent": "skill 90"}, modification=f"Idea {n}") for n in range(9)]
    run = search(sums.proposing(*renamed), method="mflow")
    assert (run.summary().proposals, len(run.endpoint.prompts("proposer"))) == (
        {"kept": 1, "duplicate": 1},
        4,
    )


def test_templates_and_the_tool_library_are_used_and_traced(search):
    tool = {
        "name": "total",
        "description": "Adds.",
        "parameters": {"text": "string"},
        "source": "def run(args):\n    return sum(map(int, args['text'][8:-1].split('+')))",
    }
    program = (
        "async def solve(task):\n    spawn('second', 'reviewer')\n"
        "    await run_agent('second', prompt='review')\n"
        "    return await call_tool('total', {'text': task.prompt})"
    )
    run = search(
        sums.proposing(sums.fenced(program) + change(tools=[tool])), method="mflow", candidates=1
    )
    assert run.summary().best.test == 1
    last = next(
        e
        for e in events(run.folder, "episode_finished")
        if e["candidate_id"] == run.summary().best.id
    )
    assert last["abilities"] == {"run_agent": 1, "spawn_template": 1, "tool": 1}


def test_a_search_can_start_from_the_winner_of_another_method(search):
    first = search(sums.designing(sums.program(70)), candidates=1)
    second = search(
        sums.proposing(sums.fenced(sums.program(100))),
        method="mflow",
        start=first.folder,
        candidates=1,
        seed=5,
    )
    assert second.summary().baseline.id == first.summary().best.id
    assert second.summary().best.test == 1
    (before,), (after,) = events(first.folder, "tasks_split"), events(second.folder, "tasks_split")
    assert after["test"]
    assert set(after["test"]).isdisjoint(before["train"] + before["validation"])


def test_a_bundle_sends_what_its_candidate_sent_whatever_order_its_parts_came_in(search):
    program = "async def solve(task):\n    return await ask(task.prompt, str(prompts))"
    reply = sums.fenced(program) + change(prompts={"z": "skill 99", "a": "Plan."})
    run = search(sums.proposing(reply), method="mflow", candidates=1)
    searched = {
        call.body["messages"][0]["content"]
        for call in run.endpoint.calls
        if "skill 99" in call.text
    }
    evolog.load_bundle(run, base_url=run.endpoint.url)("What is 1 + 1?")
    assert searched == {run.endpoint.calls[-1].body["messages"][0]["content"]}


def test_deep_code_is_a_candidate_and_a_number_that_the_log_cannot_hold_is_not(search):
    branches = "".join(f"    elif task.prompt == '{n}': return '{n}'\n" for n in range(90))
    deep = f"async def solve(task):\n    if not task.prompt: return ''\n{branches}    return '0'"
    step = {"tool": "arithmetic", "arguments": {"numbers": [10**20]}}
    huge = change(tools=[{"name": "t", "description": "d", "steps": [step]}])
    run = search(sums.proposing(sums.fenced(deep), huge), method="mflow")
    assert run.summary().proposals == {"kept": 1, "invalid": 1}
