"""Searches on real benchmark files. The endpoint is scripted, so these show only mechanics."""

import pytest

import evolog
from evolog.tasks.suites import SuiteOptions, load_suite
from tests.support import lineage, sums
from tests.support.runs import MODELS, artifacts, cli, events, read


def knowing(tasks):
    """A model that knows every answer, but gives it only when told to by a proposal."""
    by_prompt = sorted(tasks, key=lambda task: -len(task.prompt))

    def script(call):
        if call.model == "proposer" and not call.is_preflight:
            return sums.layer(100) + sums.fenced(sums.program(100))
        task = next((task for task in by_prompt if task.prompt in call.prompt), None)
        if task is None or "skill 100" not in call.text:
            return "I cannot tell."
        if "entry_point" in task.reference:
            solution = task.reference.get("canonical_solution", task.answer)
            return sums.fenced(task.reference.get("prefix", "") + solution)
        return task.answer if "boxed" in task.answer else f"Answer: {task.answer.split('|')[0]}"

    return script


@pytest.mark.parametrize(
    ("suite", "method"),
    [
        *((suite, "adas") for suite in ("gsm8k", "math", "drop", "humaneval", "mbpp")),
        ("humaneval-plus", "mflow"),
        *((suite, "metan") for suite in ("mgsm", "symptom2disease", "lawbench")),
    ],
)
def test_a_search_on_a_suite_finds_the_candidate_that_knows(serve, data, tmp_path, suite, method):
    endpoint = serve(knowing(load_suite(suite, SuiteOptions(data=data), 0).tasks))
    options = {**MODELS, "method": method, "data": data, "limit": 3, "candidates": 1, "workers": 1}
    if suite == "mgsm":
        options["limit"] = 12
    cli("search", suite, "--yes", out=tmp_path, base_url=endpoint.url, **options)
    summary = read(tmp_path)
    assert (summary["baseline"]["test"], summary["best"]["test"]) == (0, 1)
    if suite == "mbpp":
        options = {"bundle": tmp_path, "data": data, "limit": 2, "base_url": endpoint.url}
        cli("evaluate", test="benchmark:mbpp/validation", **options, status=2)
        cli("evaluate", test="benchmark:mbpp/test", out=tmp_path / "evaluation", **options)
        assert read(tmp_path / "evaluation")["score"] == 1


@pytest.mark.parametrize("file", ["banking77/test.csv", "symptom2disease/Symptom2Disease.csv"])
def test_a_search_runs_straight_from_a_csv(search, data, file):
    run = search(lambda _: "Answer: none", data / file, limit=60, method="metan", candidates=1)
    assert (run.summary().status, run.summary().grader) == ("done", "labels")


def test_arc_is_selected_on_demonstrations_and_reported_on_test_pairs(serve, data, tmp_path):
    tasks = load_suite("arc-agi-2", SuiteOptions(data=data / "arc-agi-2"), 0).tasks

    def memorise(call):
        task = next((t for t in tasks if t.split == "validation" and t.prompt in call.prompt), None)
        if call.model == "proposer" or task is None:
            return sums.layer(1)
        return sums.fenced(
            f"PAIRS = {task.reference['pairs']!r}\n"
            "def transform_grid_attempt_1(grid):\n"
            "    return next((p['output'] for p in PAIRS if p['input'] == grid.tolist()), grid)\n"
            "transform_grid_attempt_2 = transform_grid_attempt_1"
        )

    options = {"method": "metan", "limit": 2, "candidates": 1, "base_url": serve(memorise).url}
    cli("search", data / "arc-agi-2", "--yes", "--control", out=tmp_path, **MODELS | options)
    summary = read(tmp_path)
    assert (summary["best"]["validation"], summary["best"]["test"]) == (1, 0)
    assert summary["oracle"] == {"validation": 1, "test": 0}
    assert events(tmp_path, "candidate_proposed")[1]["focus"]  # The bundled profile consolidates.


@pytest.mark.parametrize("cases", ["lawbench", "invented"])
def test_a_matcher_helps_a_prompt_harms_and_the_next_layer_rolls_it_back(search, request, cases):
    options = {**lineage.SETTINGS, "exhaustive": True, "gate_tasks": 0}  # Losers too are scored.
    if cases == "lawbench":
        data = request.getfixturevalue("data")
        answers = {t.prompt: t.answer for t in load_suite(cases, SuiteOptions(data=data), 0).tasks}
        run = search(lineage.lineage(answers), cases, data=data, limit=24, **options)
    else:
        tasks = lineage.invented_cases()
        script = lineage.lineage({task["prompt"]: task["answer"] for task in tasks})
        run = search(script, tasks, **options)
    solver, matcher, terse, repaired = run.archive()
    assert [row.parent_id for row in (matcher, terse, repaired)] == [
        solver.id,
        matcher.id,
        terse.id,
    ]
    assert solver.estimate < matcher.estimate > terse.estimate < repaired.estimate
    assert (run.summary().best.id, run.summary().lift.verdict) == (repaired.id, "gain")
    assert [(e["candidate_id"], e["depth"]) for e in events(run.folder, "layer_rolled_back")] == [
        (repaired.id, 3)
    ]
    assert "rolled back" in cli("stack", run.folder).stdout
    evolog.replay(run.folder, run.folder / "again")
    assert artifacts(run.folder / "again") == artifacts(run.folder)
