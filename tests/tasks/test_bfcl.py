import json
import sys
from collections import Counter
from importlib.util import find_spec

import pytest

from evolog.benchmarks.bfcl import single_turn as bfcl
from evolog.benchmarks.bfcl.calls import read_calls
from evolog.errors import BadInput
from evolog.tasks.suites import SuiteOptions, load_suite
from tests.support.runs import MODELS, cli, read
from tests.support.sums import fenced, proposing

pytestmark = pytest.mark.skipif(not find_spec("bfcl_eval"), reason="needs bfcl-eval")
AREA = {"name": "calculate_triangle_area", "arguments": {"base": 10, "height": 5}}


@pytest.fixture(scope="module")
def tasks():
    return {t.id.removeprefix("bfcl:"): t for t in load_suite("bfcl", SuiteOptions(), 0).tasks}


def as_reply(output, task):
    """A model with native function calls gave JSON arguments, under names without dots."""
    if isinstance(output, str):
        return output
    names = {f["name"].replace(".", "_"): f["name"] for f in task.reference["functions"]}
    calls = [(name, text) for call in output for name, text in call.items()]
    return json.dumps([{"name": names.get(n, n), "arguments": json.loads(a)} for n, a in calls])


def test_verdicts_agree_with_the_published_ones(data, grade_all):
    tasks = {task.id: task for task in load_suite("bfcl", SuiteOptions(data=data), 0).tasks}
    rows = [json.loads(line) for line in (data / "graded/bfcl.jsonl").read_text().splitlines()]
    asked = [tasks[f"bfcl:{row['id']}"] for row in rows]
    pairs = [(task, as_reply(row["output"], task)) for row, task in zip(rows, asked, strict=True)]
    grades = grade_all("bfcl", pairs)
    differing = [
        row for row, grade in zip(rows, grades, strict=True) if grade.score != row["score"]
    ]
    assert (len(tasks), len(rows)) == (1498, 392)
    assert differing == []


def test_the_example_answers_pass(tasks, grade_all):
    answered = {name: task for name, task in tasks.items() if task.answer}
    grades = grade_all("bfcl", [(task, task.answer) for task in answered.values()])
    failed = [name for name, grade in zip(answered, grades, strict=True) if not grade.score]
    assert len(tasks) == 3491 and len(Counter(task.stratum for task in tasks.values())) == 11
    # Their published answers contradict their functions, so that no call can pass.
    assert failed == [
        "live_simple_106-63-0",
        "live_simple_112-68-0",
        "live_multiple_862-181-3",
        "live_multiple_964-207-0",
    ]


@pytest.mark.parametrize(
    ("name", "reply", "score"),
    [
        ("simple_python_0", json.dumps(AREA), 1),
        ("simple_python_0", f"The answer is a call.\n{fenced(json.dumps([AREA]), 'json')}", 1),
        ("simple_python_0", "So.\nAnswer: `calculate_triangle_area(base=10, height=5)`", 1),
        ("simple_python_0", json.dumps([AREA, AREA]), 0),
        ("simple_python_0", "[calculate_triangle_area(base='10', height=5)]", 0),
        ("simple_python_0", "[calculate_triangle_area(10, 5)]", 0),
        ("simple_python_0", "It is 25.", 0),
        ("irrelevance_0", "[]", 1),
        ("irrelevance_0", "None of these fits.", 1),
        ("irrelevance_0", json.dumps([AREA]), 0),
        ("live_relevance_5-5-0", json.dumps([AREA]), 1),
        ("live_relevance_5-5-0", "[]", 0),
    ],
)
def test_replies_are_scored(tasks, grade, name, reply, score):
    assert grade("bfcl", tasks[name], reply).score == score


def test_arguments_of_any_shape_get_a_grade(tasks, grade_all):
    shapes = [10**400, None, [None, [1], "a"], [{"a": []}, 1], {"a": {}}]
    pairs = [
        (task, json.dumps([{"name": call.name, "arguments": {**call.arguments, name: shape}}]))
        for task in tasks.values()
        if task.stratum in ("simple_python", "live_simple")
        for call in read_calls(task.answer)
        for name in call.arguments
        for shape in shapes
    ]
    grades = grade_all("bfcl", pairs)
    assert any("cannot compare" in grade.feedback for grade in grades)


def test_a_reply_is_never_evaluated(tmp_path):
    source = f"open({str(tmp_path / 'made')!r}, 'w').name + 'x'"
    [call] = read_calls(f"[f(a={source}, b=9 ** 9 ** 9, c=(1, -2.5), d={{'k': v}})]")
    assert call.arguments == {"a": source, "b": "9 ** 9 ** 9", "c": [1, -2.5], "d": {"k": "v"}}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "reply",
    ["[" * 40_000, "f(a=" + "-" * 40_000 + "1)", "f(**a)", "f(a='\\ud800')", "\0", "f(a=1e999)"],
)
def test_what_is_not_plain_data_is_no_call(reply):
    assert read_calls(reply) == []


def test_a_request_that_recurs_with_other_functions_stays_in_one_group(tasks):
    sizes = Counter(task.group for task in tasks.values())
    twins = [task for task in tasks.values() if task.group == sizes.most_common(1)[0][0]]
    assert len({task.prompt for task in twins}) > 1


def test_bad_files_and_a_missing_package_name_the_next_step(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="holds no file such as BFCL_v4_simple_python"):
        load_suite("bfcl", SuiteOptions(data=tmp_path), 0)
    (tmp_path / "BFCL_v4_irrelevance.json").write_text('{"id": "irrelevance_0"}')
    with pytest.raises(BadInput, match=r"not as BFCL v4 publishes them \(KeyError\('question"):
        load_suite("bfcl", SuiteOptions(data=tmp_path), 0)
    monkeypatch.setitem(sys.modules, "bfcl_eval", None)
    with pytest.raises(BadInput, match="pip install --no-deps bfcl-eval"):
        bfcl.package_folder()


def test_a_search_finds_the_program_whose_calls_are_right(tasks, serve, tmp_path):
    def solver(call):
        known = (task for task in tasks.values() if task.prompt in call.text)
        return next(known).answer if "Be exact" in call.text else "[wrong(a=1)]"

    exact = 'async def solve(task):\n    return await ask(task.prompt, system="Be exact.")\n'
    (tmp_path / "start.py").write_text(exact.replace("Be exact.", "Guess."))
    endpoint = serve(proposing(fenced(exact), solver=solver))
    options = {"start": tmp_path / "start.py", "limit": 24, "candidates": 1, **MODELS}
    cli("search", "bfcl", "--yes", base_url=endpoint.url, out=tmp_path / "run", **options)
    summary = read(tmp_path / "run")
    assert summary["baseline"]["test"] == 0 and summary["best"]["test"] == 1
