import json
import math
import random

import pytest

import evolog
from evolog.methods.metan import omega, orchestrator
from evolog.methods.metan.options import MetaNOptions
from evolog.projections.archive import Archive, ConvergenceStep
from evolog.runtime.layers import Library
from tests.support import sums
from tests.support.runs import cli, events, read
from tests.support.sums import fenced, layer

STACKING = {"method": "metan", "early_stop": False}


def hook(source):
    return fenced(source, "pre_process")


def test_parent_weights():
    weights = orchestrator.parent_weights([0.2, 0.5, 0.5, 0.9, -math.inf], [0, 1, 2, 0, 3], 0.3)
    assert weights == pytest.approx([0.630591, 0.769118, 0.719734, 1.380591, 0.190295], abs=1e-6)
    assert orchestrator.parent_weights([0.2, 0.5], [0, 1], 0.3) == pytest.approx(
        [0.249766, 1.176612], abs=1e-6
    )
    assert orchestrator.parent_weights([0.2], [0], 0.3) == [1e-6]


def test_schedules_and_sizes():
    assert [orchestrator.temperature(MetaNOptions(), g, 0) for g in (1, 2, 3)] == [0.7, 0.9, 0.5]
    assert [orchestrator.rotated("abc", g, 1)[0] for g in (1, 2, 3)] == ["b", "c", "a"]
    cases = [(2, 36), (3, 36), (2, 5), (2, 1)]
    assert [orchestrator.gate_size(3, depth, tasks) for depth, tasks in cases] == [3, 6, 2, 1]
    assert orchestrator.effective_patience(5, 3) == 2
    assert omega.budgets(98_000) == (63_700, 34_300)
    drawn = omega.sample(range(30), "ab", random.Random(0))
    assert (len(drawn), sum(isinstance(item, int) for item in drawn)) == (20, 18)


def test_a_gain_of_the_best_stack_or_of_the_oracle_renews_patience():
    marks = [(0, 0.6, 0.6), (1, 0.65, 0.7), (2, 0.6505, 0.7), (3, 0.65, 0.8), (4, 0.65, 0.8)]
    archive = Archive(
        steps=[ConvergenceStep(g, g, 0, "", best, oracle) for g, best, oracle in marks],
        generation=6,
    )
    assert orchestrator.stale_generations(archive, 0.001) == 3


def test_patience_and_depth_stop_the_search(search):
    idle = search(sums.proposing("Nothing to add."), method="metan", candidates=20).summary()
    assert (idle.stop_reason, idle.proposals) == ("no_new_proposals", {"kept": 0, "empty": 5})
    shallow = search(
        sums.proposing(*map(layer, (50, 60, 70))), **STACKING, max_depth=2, candidates=3
    )
    assert [row.depth for row in shallow.archive()] == [1, 2, 2, 2]


def test_the_beam_sets_how_many_children_a_generation_has(search):
    run = search(**STACKING, beam_width=2, beam_candidates=2, candidates=8)
    origins = [e["origin"] for e in events(run.folder) if "origin" in e]
    assert [origin["generation"] for origin in origins] == [1] * 4 + [2] * 4
    first = [
        c.body["temperature"] for c in run.endpoint.calls if c.prompt.startswith("You are Omega")
    ][:4]
    assert sorted(first) == [0.7, 0.7, 0.9, 0.9]


@pytest.mark.parametrize(("outer_context", "last"), [(True, "B"), (False, "A")])
def test_layers_compose_newest_first_around_the_listing(search, outer_context, last):
    inner = hook('additional_context = ("B" if "X" in outer_context else "A") + " skill 70"')
    outer = hook('additional_context = "X skill 99"') + fenced(
        'def f(a: int) -> int:\n    """Doc."""\n    return a', "solver_lib:f"
    )
    run = search(sums.proposing(inner, outer), **STACKING, outer_context=outer_context)
    prompt = next(p for p in run.endpoint.prompts("solver") if "skill 99" in p)
    assert (
        prompt.index("X skill")
        < prompt.index('def f(a: int) -> int:\n    """Doc."""')
        < prompt.index(f"{last} skill 70")
    )
    assert "return a\n" not in prompt
    assert "additional_context" in (run.folder / "best.py").read_text()
    with pytest.raises(evolog.BadInput, match=r"Give the best\.json"):
        search(start=run.folder / "best.py")


def test_omega_is_told_of_failed_hooks_and_of_dropped_or_unused_functions(search):
    first = layer(95) + fenced("def good(): return 1", "solver_lib:good")
    second = (
        hook("additional_context = 'skill 100' if '1' in task.prompt else missing_name")
        + fenced("import no_such_module\ndef good(): return 2", "solver_lib:good")
        + fenced("layer 9", "rollback")
    )
    run = search(
        sums.proposing(first, second, second, "Nothing."),
        **STACKING,
        candidates=6,
        tasks=sums.tasks(100),
    )
    prompts = "\n".join(run.endpoint.prompts("proposer"))
    assert "good was never used" in prompts
    assert "The function good was dropped" in prompts
    assert "names no layer that is in force" in prompts
    assert "missing_name' is not defined" in prompts
    assert all(row.failed == 0 for row in run.archive())


def test_a_hook_that_fails_goes_back_to_omega(search):
    run = search(sums.proposing(hook("1 / 0"), layer(100)), **STACKING, candidates=1)
    assert "ZeroDivisionError" in run.endpoint.prompts("proposer")[1]
    assert run.summary().best.test == 1


def test_a_function_that_only_another_calls_counts_as_used():
    library = Library("python", {"outer": "def outer(): inner()", "inner": "", "idle": ""})
    assert library.used_by("outer()") == ["inner", "outer"]


def test_without_the_code_library_functions_are_neither_offered_nor_kept(search):
    run = search(
        sums.proposing(layer(90) + fenced("def f(): pass", "solver_lib:f")),
        **STACKING,
        code_library=False,
        candidates=1,
    )
    assert "solver_lib" not in run.endpoint.prompts("proposer")[0]
    assert read(run.folder, "best.json")["candidate"]["layers"][0]["python"] == {}


def test_a_script_uses_the_library_and_its_model_calls_are_recorded_and_capped(search):
    def solver(call):
        if "def check(" in call.prompt:
            return fenced("def solve(prompt):\n    return check(prompt)")
        return sums.solve(call)

    def stack(calls):
        source = f"def check(prompt):\n    return llm_batch([prompt + ' skill 100'] * {calls})[0]"
        script = sums.proposing(fenced(source, "solver_lib:check"), solver=solver)
        return search(script, **STACKING, candidates=1, task_calls=3)

    run = stack(2)
    assert (run.summary().best.test, run.summary().best.calls_per_task) == (1, 3)
    assert run.status().spend.answered == len(run.endpoint.calls)
    assert stack(3).archive()[1].failed == 8


def test_the_gate_of_the_published_protocol_rejects_only_a_child_that_falls(search):
    def solver(call):
        return "Answer: -1" if "ruin" in call.prompt else sums.solve(call)

    ruin = hook('additional_context = "ruin"')
    script = sums.proposing(ruin, layer(100), solver=solver)
    run = search(script, **STACKING, exhaustive=True, start=sums.program(100))
    assert run.summary().proposals == {"kept": 1, "gate": 1}
    assert sum("ruin" in prompt for prompt in run.endpoint.prompts("solver")) == 3
    assert run.archive()[1].episodes == 20


@pytest.fixture
def problems(tmp_path):
    rows = [
        {
            "task_id": f"../{word}",
            "description": f"Write {word} to out.txt",
            "verification_script": f"grep -qx {word} out.txt",
        }
        for word in ("ant", "bee", "cat")
    ]
    (tmp_path / "problems.json").write_text(json.dumps(rows))
    return tmp_path / "problems.json"


def scripter(call):
    """Solves a problem only if a hint names it or an earlier attempt is shown."""
    word = next((w for w in ("ant", "bee", "cat") if f"Write {w}" in call.text), "none")
    knows = f"hint {word}" in call.text or "Score: " in call.text or "earlier attempt" in call.text
    script = (
        "put " + word
        if "put" in call.prompt.split()
        else f"echo {word if knows else 'no'} > out.txt"
    )
    return fenced(script, "bash") + "<status>complete</status>"


def test_consolidation_works_on_one_problem_at_a_time_and_keeps_the_oracle_apart(search, problems):
    def script(call):
        if not call.prompt.startswith("You are Omega"):
            return scripter(call)
        word = call.prompt.split()[-3]
        return hook(f"additional_context = 'hint {word}'") + fenced("2\n3", "rollback")

    run = search(
        script,
        problems,
        **STACKING,
        consolidate=True,
        regression_guard=True,
        candidates=3,
        control=True,
    )
    summary = run.summary()
    assert [len(e["probes"]) for e in events(run.folder, "candidate_probed")] == [6, 1, 1, 1]
    assert len({e["focus"] for e in events(run.folder, "candidate_proposed")[1:]}) == 3
    assert summary.oracle.validation == 1
    assert (summary.best.validation, summary.best.validation_tasks) == (pytest.approx(1 / 3), 3)
    assert (summary.control.resampling.oracle, summary.control.oracle_difference) == (0, 1)
    assert evolog.replay(run.folder, run.folder / "again").decisions_checked
    remeasured = evolog.fork(run, run.folder / "fork", max_tokens=999, candidates=6, control=False)
    assert evolog.resume(remeasured).summary().status == "done"


@pytest.mark.parametrize("solver", [{"max_retries": 2}, {"agentic": True}])
def test_the_solvers_that_see_their_score_stop_once_it_is_good(search, problems, solver):
    best = search(scripter, problems, method="metan", candidates=0, **solver).summary().best
    assert (best.validation, best.calls_per_task) == (1, 2)


@pytest.mark.parametrize(
    "function",
    [
        fenced('# put WORD\nput() { echo "$1" > out.txt; }', "solver_lib_bash:put"),
        fenced("def put(word):\n    open('out.txt', 'w').write(word)", "solver_lib:put"),
    ],
)
def test_a_bash_script_can_call_both_libraries(search, problems, function):
    script = sums.proposing(hook("additional_context = 'Use put here'") + function, solver=scripter)
    run = search(script, problems, **STACKING, candidates=1)
    assert run.summary().best.validation == 1
    assert events(run.folder, "episode_finished")[-1]["abilities"]["library:put"] == 1


def test_switches_for_problems_are_refused_elsewhere(search):
    with pytest.raises(evolog.BadInput, match="--consolidate applies only to problems"):
        search(method="metan", consolidate=True)


def test_layers_stack_on_a_frozen_mflow_bundle(search):
    base = search(method="mflow", candidates=0)
    run = search(
        sums.proposing(layer(100)), **STACKING, candidates=1, start=base.folder / "best.json"
    )
    assert (run.summary().baseline.id, run.summary().best.test) == (base.summary().best.id, 1)
    question = {"question": "What is 70 + 7?", "base_url": run.endpoint.url}
    assert cli("infer", bundle=run.folder, **question).stdout == "77\n"
