"""What a program can do, and how it fails alone."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolog
from evolog.events.candidates import Candidate
from evolog.log.reader import Log
from evolog.runtime.candidates import blast_radius, candidate_id
from evolog.runtime.host import next_wave, vote_winner
from tests.support import sums
from tests.support.endpoint import completion
from tests.support.runs import cli, events

EXAMPLES = Path(__file__).parent.parent / "examples" / "programs"


@pytest.fixture
def play(search):
    """Runs a program on one validation task, and returns its episode with the texts filled in."""

    def run(body, script=sums.solve, **options):
        source = (
            body if "def solve" in body else f"import asyncio\nasync def solve(task):\n    {body}\n"
        )
        tasks = [{"prompt": f"What is {n} + 3?", "answer": str(n + 3)} for n in range(4)]
        result = search(
            script, tasks, source, candidates=0, train_frac=0.75, test_frac=0, **options
        )
        (episode,) = events(result.folder, "episode_finished")
        with Log(result.folder) as log:
            texts = {name: log.text(episode.get(name)) for name in ("result", "feedback", "trace")}
        sent = [call for call in result.endpoint.calls if not call.is_preflight]
        return {"abilities": {}, **episode, **texts, "sent": sent}

    return run


def test_ask_sends_exactly_its_prompt(play):
    (call,) = play("return await ask('Hello')")["sent"]
    assert call.body == {
        "model": "solver",
        "messages": [{"role": "user", "content": "Hello"}],
        "max_tokens": 8192,
    }


def test_ask_takes_a_system_text_a_temperature_and_earlier_turns(play):
    (call,) = play("return await ask('c', system='s', temperature=0.2, history=[('a', 'b')])")[
        "sent"
    ]
    assert [(m["role"], m["content"]) for m in call.body["messages"]] == [
        ("system", "s"),
        ("user", "a"),
        ("assistant", "b"),
        ("user", "c"),
    ]
    assert call.body["temperature"] == 0.2


def test_choices_and_fields_are_read_out_of_chatty_replies(play):
    assert (
        play("return await ask('x', choices=['red', 'blue'])", lambda _: "Surely **Blue**.")[
            "result"
        ]
        == "blue"
    )
    reply = 'Here:\n```json\n{"thinking": "hm", "answer": 7}\n```'
    assert (
        play("return (await ask('x', fields=['answer']))['answer']", lambda _: reply)["result"]
        == "7"
    )


def test_nearest_examples_come_from_the_train_split_nearest_last(search):
    tasks = [
        {"prompt": f"{word} number {n}", "answer": word}
        for word in ("apple", "zebra")
        for n in range(10)
    ]
    source = "async def solve(task):\n    return examples(3, near=task.prompt)[-1][1]\n"
    run = search(tasks=tasks, start=source, candidates=0, train_frac=0.3, grader="labels")
    assert run.summary().best.test == 1
    assert len(evolog.load_bundle(run.folder).bundle.examples) == 6


def test_a_set_reaches_the_host_in_an_order_that_no_hash_seed_changes(play):
    (call, *_) = play("return await ask('x', choices={'d', 'b', 'a', 'e', 'c'})")["sent"]
    assert "a, b, c, d, e" in call.text


def test_identical_calls_in_one_episode_are_separate_draws(play):
    episode = play(
        "return str(await asyncio.gather(*[ask('x') for _ in range(5)]))",
        lambda call: f"#{call.number}",
    )
    assert len(set(re.findall(r"#\d+", episode["result"]))) == len(set(episode["calls"])) == 5


def test_a_vote_stops_once_it_is_settled_unless_exhaustive(play):
    vote = "return await vote([lambda: ask(task.prompt)] * 5)"
    assert len(play(vote)["sent"]) == 3
    assert len(play(vote, exhaustive=True)["sent"]) == 5


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=7))
def test_voting_in_waves_elects_what_a_full_vote_would(ballots):
    cast = 0
    while wave := next_wave(ballots[:cast], len(ballots)):
        cast += wave
    assert vote_winner(ballots[:cast]) == vote_winner(ballots)


def test_other_scripts_digits_do_not_split_a_vote(play):
    assert (
        play("return majority(['Answer: 7', 'Answer: ১৮', 'Answer: １８'])")["result"]
        == "Answer: ১৮"
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", "computed for over 2 s"),
        ("x = []\n    while True: x.append('a' * 10**5)", "over 64 MB"),
        ("return open('notes.txt').read()", "PermissionError"),
        ("import os as o\n    return getattr(o, 'environ')['OPENAI_API_KEY']", "environ"),
        ("exec('import socket')", "ModuleNotFoundError"),
        ("return task.answer", "AttributeError"),
        ("return await solve(task)", "RecursionError"),
        ("while True: extract('x')", "calls to the host"),
        ("return await ask(['x'])", "bad arguments to ask"),
        ("return ask('x')", "did not await"),
        ("await ask('x')", "returned nothing"),
        ("return b'bytes'", "neither text nor plain JSON"),
        ("return ['a' * 10**6] * 300", "too large"),
        ("x = []\n    for _ in range(40): x = [x, x]\n    return x", "too large"),
        ("return 1 / 0", r"ZeroDivisionError.*line 3"),
    ],
)
def test_a_faulty_program_fails_with_its_cause(play, body, cause):
    episode = play(body)
    assert (episode["outcome"], episode["score"]) == ("failed", 0)
    assert re.search(cause, episode["feedback"]), episode["feedback"]


def test_the_cap_on_calls_cannot_be_caught_and_nothing_is_sent_past_it(play):
    looping = play("while True:\n        try: await ask('x')\n        except BaseException: pass")
    assert (looping["outcome"], len(looping["sent"])) == ("failed", 10)
    assert "cap of 10" in looping["feedback"]
    assert play("await asyncio.gather(*[ask('x') for _ in range(50)])")["sent"] == []


def test_an_episode_budget_ends_the_episode_before_it_is_exceeded(play):
    episode = play(
        "while True: await ask('x')", price="100,100", max_tokens=50, episode_budget_usd=0.05
    )
    assert "budget" in episode["feedback"]
    assert 0.02 < episode["cost_usd"] <= 0.05


def test_faulty_proposals_fail_alone_and_the_proposer_is_told_why(search):
    bodies = [
        "while True: pass",
        "return 'a' * 10**9",
        "return open('x').read()",
        "while True: await ask('x')",
    ]
    sources = [f"async def solve(task):\n    {body}\n" for body in bodies]
    script = sums.designing(*sources, sums.program(100))
    untried = {"exhaustive": True, "repeats": 1}  # Otherwise the drafts would be sent back.
    run = search(script, sums.tasks(6), sums.program(30), candidates=5, train_frac=0, **untried)
    assert [(row.score, row.failed) for row in run.archive()[1:]] == [(0, 4)] * 4 + [(1, 0)]
    for cause in ("computed for over", "MB of memory", "PermissionError", "cap of 10"):
        assert cause in run.endpoint.prompts("proposer")[-1]


@pytest.mark.parametrize(
    ("reply", "is_drawn_again"),
    [
        (completion(" "), True),
        (completion(None, "content_filter"), True),
        # One that was cut off would be cut off again.
        (completion("<think>Answer: 3"), False),
        (completion("Answer: 3", "length"), False),
    ],
)
def test_an_unusable_reply_is_never_an_answer(play, reply, is_drawn_again):
    def script(call):
        return "Fine." if call.is_preflight else reply

    uncaught = play("return await ask('x')", script)
    assert (uncaught["outcome"], uncaught["score"]) == ("unusable", 0)
    assert (len(uncaught["sent"]) > 1) == is_drawn_again
    caught = play("try: return await ask('x')\n    except RuntimeError: return 'fallback'", script)
    assert (caught["outcome"], caught["result"]) == ("scored", "fallback")


def test_the_clock_and_random_numbers_are_the_same_on_every_run(play):
    body = "import random, time\n    return f'{random.random()} {time.time()}'"
    assert play(body)["result"] == play(body)["result"] != play(body, seed=1)["result"]


def test_identity_ignores_comments_and_layout_but_not_wording():
    plain = Candidate(program="async def solve(task):\n    return await ask(f'a {task.prompt}')")
    dressed = Candidate(
        program='"Doc."\nasync def solve( task ):  # Hm\n\n  return (await ask(f"a {task.prompt}"))'
    )
    reworded = Candidate(program=plain.program.replace("'a ", "'b "))
    assert candidate_id(plain) == candidate_id(dressed) != candidate_id(reworded)
    assert blast_radius(plain, reworded) == "L2_FAST"
    assert blast_radius(plain, Candidate(program=sums.program(1, calls=2))) == "L1_SLOW"


def obliging(call):
    """Fills in whatever format is asked for, and otherwise adds up."""
    system = call.body["messages"][0]["content"]
    if choices := re.search(r"exactly one of: (.*)", system):
        return choices[1].split(", ")[-1]
    if "response_format" in call.body:
        act = "async def act(name, evidence):\n    return await think(name, 'skill 100')"
        fields = call.body["response_format"]["json_schema"]["schema"]["required"]
        return json.dumps(
            {
                name: act if name == "program" else "true" if name == "redo" else "no"
                for name in fields
            }
        )
    if "Write a Python script" in call.prompt:
        return sums.fenced("import re\nprint(sum(map(int, re.findall(r'\\d+', input()))))")
    if "Check the work" in system:
        return "Answer: 0"
    left, right = re.search(r"(\d+) \+ (\d+)|(7) boxes", call.text).group(1, 2)
    return f"Answer: {int(left or 0) + int(right or 0)}"


SHAPES = {
    "adas_selective_routing": (5, ()),
    "adas_alternating_loop": (9, ()),
    "adas_fan_out_and_refine": (8, ()),
    "adas_conditional_call": (7, ()),
    "adas_numeric_stop": (7, ()),
    "adas_growing_memory": (7, ()),
    "adas_peer_review": (8, ()),
    "adas_generate_test_rank": (4, ("run_code", "examples")),
    "mflow_review_and_escalate": (4, ("spawn_profile", "route_evidence", "decision")),
    "mflow_plan_then_execute": (2, ("retire", "reconfigure")),
    "mflow_parallel_planners": (3, ("parallel",)),
    "mflow_chosen_tree": (14, ("parallel", "spawn_profile")),
    "mflow_cross_check": (4, ("route_evidence",)),
    "mflow_member_written_at_run_time": (3, ("member_program",)),
    "mflow_dynamic_policy": (7, ("decision", "spawn_profile")),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_every_published_shape_runs(play, path):
    episode = play(path.read_text(), obliging, task_calls=40)
    calls, abilities = SHAPES[path.stem]
    assert (episode["score"], episode["feedback"], len(episode["calls"])) == (1, "", calls)
    assert set(abilities) <= set(episode["abilities"])


def tool_request(name, /, **arguments):
    return sums.fenced(json.dumps({"name": name, "arguments": arguments}), "tool")


def test_a_member_uses_and_creates_tools_and_sees_errors_as_observations(play):
    double = {"name": "double", "description": "Twice x.", "parameters": {"x": "integer"}}
    steps = [
        {"tool": "double", "arguments": {"x": {"$input": "/x"}}},
        {"tool": "double", "arguments": {"x": {"$step": "/0"}}},
    ]
    turns = [
        tool_request("arithmetic", operation="add", numbers=[1, 2]),
        tool_request("python", source="print(6 * 7)"),
        tool_request("create_tool", **double, source="def run(args):\n    return 2 * args['x']"),
        tool_request("create_tool", **{**double, "name": "quadruple"}, steps=steps),
        tool_request("quadruple", x=5),
        tool_request("double", x="five"),
        tool_request("create_tool", name="../up"),
        "Answer: 1",
    ]
    body = (
        "reconfigure('root', tools=['python', 'create_tool'])\n    return await run_agent('root')"
    )
    episode = play(
        body, lambda call: "Hi" if call.is_preflight else turns[len(call.body["messages"]) // 2 - 1]
    )
    observations = [call.prompt for call in episode["sent"][1:]]
    assert "arithmetic is not one of the tools" in observations[0]
    assert observations[1] == "Tool result: 42\n"
    assert observations[4] == "Tool result: 20"
    assert "needs the argument x" in observations[5]
    assert observations[6].startswith("Tool error:")
    assert (episode["abilities"]["create_tool"], episode["abilities"]["tool"]) == (2, 3)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("for n in range(20): spawn(f'm{n}', objective='x')", "at most 12 members"),
        (
            "p = 'root'\n    for n in range(9): p = spawn(f'm{n}', parent=p, objective='x')",
            "at most 3 deep",
        ),
        (
            "while True: await call_tool('arithmetic', {'operation': 'add', 'numbers': [1, 2]})",
            "exceeded 24",
        ),
        ("spawn('m', objective='x', tools=['web'])", "no tool named web"),
        (
            "reconfigure('root', program='async def act(n, e):\\n  return await run_agent(n)')\n"
            "    await run_agent('root')",
            "already running",
        ),
    ],
)
def test_an_organisation_keeps_to_its_limits(play, body, cause):
    assert cause in play(body)["feedback"]


def test_a_start_that_cannot_load_is_refused_before_any_call(serve, tmp_path):
    endpoint = serve()
    (tmp_path / "start.py").write_text("import numpy\n" + sums.program(50))
    tasks = sums.write_tasks(tmp_path / "tasks.jsonl")
    options = {
        "model": "m",
        "base_url": endpoint.url,
        "start": tmp_path / "start.py",
        "out": tmp_path / "run",
    }
    assert "numpy" in cli("search", tasks, "--yes", **options, status=2).stderr
    assert not endpoint.calls
    assert not (tmp_path / "run").exists()
