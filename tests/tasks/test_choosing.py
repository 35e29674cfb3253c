"""Which grader is suggested, and the labels, strata and options that it is fitted with."""

import asyncio
import json
import random
from collections import Counter

import pytest

from evolog.errors import Ambiguous, BadInput, Paused
from evolog.events.tasks import GraderSpec, Suite, Task
from evolog.tasks.graders import make_grader
from evolog.tasks.graders.choosing import GraderOptions, check_references, with_grader
from evolog.tasks.loaded import Loaded, with_limit
from evolog.tasks.splits import split_tasks
from tests.support import sums
from tests.support.runs import MODELS, cli, read

WORDS = ["ash", "birch", "cedar", "elm", "fir", "larch", "oak", "pine", "yew"]
ORDERS = [random.Random(n).sample(WORDS, 5) for n in range(30)]
SUMS = [(n % 4 + 1, n % 5) for n in range(60)]
OPTIONS = "Which tree?\n(A) an elm\n(B) a fir"


def fit(answers, prompts=None, grader=None, function=None, **options):
    """The tasks and the grader, as planning leaves them."""
    prompts = prompts or ["Go on."] * len(answers)
    tasks = [
        Task(id=str(n), prompt=prompt, answer=str(answer))
        for n, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), 1)
    ]
    suite = Suite(name="tasks", grader=GraderSpec(name=""))
    loaded = Loaded(suite, tasks, {task.id: f"row {task.id}" for task in tasks})
    spec = GraderSpec(name=grader) if isinstance(grader, str) else grader
    loaded = with_grader(loaded, spec, GraderOptions(**options))
    made = make_grader(loaded.suite.grader, function)
    check_references(loaded, made)
    return loaded, made


def grade(grader, task, reply):
    return asyncio.run(grader.grade(task, reply, None))


@pytest.mark.parametrize(
    ("answers", "prompts", "name"),
    [
        (["18", "-0.25", "1,234.5", "3/4", "1234,5", "1.234,5", "1\u00a0234,5"], None, "number"),
        ([f"Add {n} and 2.\n#### {n % 3}" for n in range(20)], None, "number"),
        (["1.10", "2.25", "18", "18.0"], None, "number"),
        (["$5", "12%", "1.5e-3", "+4"], None, "number"),
        ([a + b for a, b in SUMS], [f"What is {a} + {b}?" for a, b in SUMS], "number"),
        ([0, 1] * 6, [f"Paid {n} at 3." for n in range(12)], "labels"),
        ([1, 2, 3, 4, 5] * 4, [f"Rate from 1 to 5: {word}" for word in (WORDS * 3)[:20]], "labels"),
        ([1, 2, 3, 4, 5] * 4, [f"Review {n}" for n in range(20)], "labels"),
        ([f"{n}*x**2 + 1" for n in range(2, 6)], None, "math"),
        (["[1, 2]", "[2, 1]", "[3]"], None, "exact"),
        (list(range(77)) * 5, None, "labels"),
        (["007", "012", "12"], None, "exact"),
        (["1.10", "1.1"], None, "exact"),
        (["2024-02-01", "1.2.3"], None, "exact"),
        (["9", r"\frac{1}{2}", "(1, 2)", "x+1"], None, "math"),
        (["gravity", "Newton", r"$\frac{1}{2}mv^2$", "a lever"], None, "exact"),
        (["assert add(1, 2) == 3"], None, "python"),
        (["A", "B"] * 2, None, "labels"),
        (["(A)", "b"] * 2, [OPTIONS] * 4, "choice"),
        (["spam", "ham; spam", "Ham"], None, "labels"),
        (["Paris", "New York"], None, "exact"),
        (["} ]", "> }", "] ]"] * 4, None, "exact"),
        (["1 2", "2 1", "2 2"] * 4, None, "exact"),
        ([" ".join(sorted(o)) for o in ORDERS], [f"Sort {' '.join(o)}" for o in ORDERS], "exact"),
        (["; ".join(sorted(o)) for o in ORDERS], [f"Sort {' '.join(o)}" for o in ORDERS], "exact"),
        (["; ".join(o[:2]) for o in ORDERS], None, "labels"),
        ([json.dumps({"tree": w, "tall": len(w) > 3}) for w in WORDS], None, "json"),
        (['{"ok": true}', '{"ok":false}'] * 6, None, "json"),
    ],
)
def test_the_suggested_grader(answers, prompts, name):
    assert fit(answers, prompts)[1].spec.name == name


@pytest.mark.parametrize(
    "answer",
    ["SELECT name FROM {} WHERE age > 30", "The {} fell first, in the storm of that year."],
)
def test_where_no_grader_passes_the_user_is_asked(answer):
    with pytest.raises(Ambiguous, match=r"row \d, f1 gives full marks to the wrong") as asked:
        fit([answer.format(word) for word in WORDS])
    assert (asked.value.option, set(asked.value.choices)) == ("grader", {"judge", "exact", "f1"})


@pytest.mark.parametrize(
    ("answer", "closest"), [("{0} tree|old {0}", "drop"), ("那棵树在去年的暴风雨中倒下了{}", "f1")]
)
def test_the_question_names_the_closest_grader(answer, closest):
    with pytest.raises(Ambiguous) as asked:
        fit([answer.format(word) for word in WORDS])
    assert closest in asked.value.choices


@pytest.mark.parametrize(
    ("usual", "stray", "name", "kept"),
    [
        (range(20, 32), "n/a", "number", False),
        (range(20, 32), "18 trees", "number", True),
        (["(A)", "(B)"] * 6, "a fir", "choice", True),
        (["(A)", "(B)"] * 6, "both", "choice", False),
        ([f'{{"n": {n}}}' for n in range(12)], '{"n": ', "json", False),
        (["tall", "short"] * 6, "tal", "labels", True),
        (["tall", "short"] * 6, "tall; short", "labels", True),
        (["tall", "short"] * 6, "it is hard to say from so far away as this", "labels", True),
    ],
)
def test_a_stray_row_is_named_and_changes_no_grader(usual, stray, name, kept, caplog):
    loaded, grader = fit([*usual, stray], [OPTIONS] * 13)
    assert (grader.spec.name, len(loaded.tasks)) == (name, 12 + kept)
    assert "row 13" in caplog.text
    assert grade(grader, loaded.tasks[-1], f"Answer: {loaded.tasks[-1].answer}").score == 1


def test_a_thousand_labels_are_all_offered_and_split_in_proportion():
    loaded, grader = fit([f"topic_{n % 1000}x" for n in range(3000)], list(map(str, range(3000))))
    assert (grader.spec.name, len(grader.spec.labels)) == ("labels", 1000)
    parts = split_tasks(with_limit(loaded, 200, 0).tasks, 0.15, 0.35, 0)
    assert [len(part) for part in parts.values()] == pytest.approx([30, 100, 70], abs=1)
    for task in parts["test"]:
        assert f" {task.answer}" in grader.answer_format
        assert grade(grader, task, f"Answer: {task.answer}").score == 1


@pytest.mark.parametrize("name", ["labels", "exact", "f1", "judge", "mine.py:grade"])
def test_labels_are_strata_under_any_grader(name):
    loaded, grader = fit(["fraud"] * 8 + ["Fraud", "FRAUD."] + ["not fraud"] * 190, grader=name)
    assert grader.spec.labels == ("fraud", "not fraud")
    assert [grader.label_of(task) for task in loaded.tasks] == [t.stratum for t in loaded.tasks]
    tasks = [task.model_copy(update={"prompt": task.id}) for task in loaded.tasks]
    parts = split_tasks(tasks, 0.2, 0.3, 0).values()
    assert [Counter(task.stratum for task in part)["fraud"] for part in parts] == [2, 5, 3]
    task = loaded.tasks[9]
    assert grader.label_given(task, "Answer: Not Fraud", 0) == "not fraud"
    assert grader.label_given(task, "A scam.", 1) == "fraud"
    assert grader.label_given(task, "Answer: fraud", 10) == "fraud"
    assert grader.label_given(task, "It smells of fraud", 0) is None
    assert grader.label_given(task, "Answer: fraud or not fraud", 0) is None


def test_the_label_of_an_option_is_its_letter():
    loaded, grader = fit(["(A)", "b", "a fir"], [OPTIONS] * 3, "choice")
    assert [task.stratum for task in loaded.tasks] == ["A", "B", "B"]
    assert grader.label_given(loaded.tasks[0], "Answer: a fir", 0) == "B"


@pytest.mark.parametrize("answers", [WORDS, ["elm", "elm; fir", "fir"] * 3])
def test_other_tasks_have_no_label(answers):
    loaded, grader = fit(answers)
    task = loaded.tasks[0]
    assert grader.label_of(task) is grader.label_given(task, task.answer, 1) is None


def test_only_tasks_with_several_labels_are_told_of_them():
    earlier = (
        'The labels are: elm; fir\nEnd your reply with a line of the form "Answer: <label>". '
        'If several labels apply, separate them with ";".'
    )
    single = ["elm", "fir"] * 3
    assert "several" not in fit(single)[1].answer_format
    assert fit([*single, "elm; fir"])[1].answer_format == earlier
    stored = GraderSpec(name="labels", labels=("elm", "fir"))
    assert fit(single, grader=stored)[1].answer_format == earlier


def test_a_task_may_have_no_label():
    loaded, grader = fit(["[]", "elm", "elm; fir", "fir"] * 3)
    assert grader.spec.labels == ("elm", "fir") and "Answer: []" in grader.answer_format
    replies = ["No elm here.\nAnswer: []", "Answer: None", "Answer: elm", "", "Pardon?"]
    scores = [[grade(grader, task, reply).score for reply in replies] for task in loaded.tasks[:2]]
    assert scores == [[1, 1, 0, 0, 0], [0, 0, 1, 0, 0]]


TREES = ['{"tree": "elm", "age": 3}', '{"tree": "fir", "age": null, "near": ["ash"]}']
SCHEMA = {"type": "object", "properties": {"tree": {"enum": ["elm", "fir"]}}, "required": ["tree"]}


def test_without_a_schema_the_model_is_told_the_fields_but_no_value():
    told = fit(TREES)[1].answer_format
    assert '"tree": string, "age": null or number, "near": [string, ...]' in told


@pytest.mark.parametrize("schema", [SCHEMA, {"json_schema": {"name": "tree", "schema": SCHEMA}}])
@pytest.mark.parametrize("name", [None, "mine.py:grade"])
def test_a_schema_is_kept_with_the_grader(tmp_path, schema, name):
    (tmp_path / "s.json").write_text(json.dumps(schema))
    grader = fit(TREES, grader=name, schema=tmp_path / "s.json")[1]
    assert grader.schema == SCHEMA and '"required": ["tree"]' in grader.answer_format
    assert grader.extract(f"The answer is this: {TREES[0]} Done.") == TREES[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": SCHEMA | {"required": ["near"]}}, "row 1: .*'near' is a required"),
        ({"schema": {"type": "tree"}}, r"not a valid JSON Schema: at \$.type"),
        ({"schema": {"tree": "string"}}, "not a JSON Schema"),
        ({"schema": {"$ref": "other.json"}}, "leads nowhere"),
        ({"schema": "missing.json"}, "cannot be read"),
        ({"schema": SCHEMA, "grader": "number"}, "--schema is for"),
        ({"judge_check": "scored.csv"}, "--judge-check is for"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(BadInput, match=message):
        fit(TREES, **options)


def test_an_evaluation_with_a_schema_scores_each_field(serve, tmp_path):
    rows = [{"prompt": f"Tree {n}", "answer": {"tree": "elm", "age": n + 1}} for n in range(6)]
    (tmp_path / "t.json").write_text(json.dumps(rows))
    (tmp_path / "s.json").write_text(json.dumps(SCHEMA))
    (tmp_path / "p.py").write_text(
        "async def solve(task):\n    return await ask(task.prompt + task.answer_format)"
    )

    def script(call):
        return '{"tree": "elm", "age": 0}' if '"enum"' in call.text else sums.world(call)

    options = {"test": tmp_path / "t.json", "program": tmp_path / "p.py", "out": tmp_path / "run"}
    options |= {"model": MODELS["model"], "base_url": serve(script).url}
    cli("evaluate", schema=tmp_path / "s.json", **options)
    assert read(tmp_path / "run")["score"] == 0.5


def test_a_users_grader_may_return_named_parts():
    def graded(returned):
        loaded, grader = fit(["elm"], grader="mine.py:grade", function=lambda *_: returned)
        return grade(grader, loaded.tasks[0], "elm")

    parts = {"tone": True, "facts": 0.5}
    assert (graded({"parts": parts}).score, graded({"parts": parts}).parts) == (0.75, parts)
    assert graded({"parts": parts, "score": 0}).score == 0
    for bad in [{}, {"tone": "good"}, {"tone": float("nan")}, [1]]:
        with pytest.raises(Paused, match="finite number"):
            graded({"parts": bad})
