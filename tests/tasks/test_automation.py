"""AutomationBench's package is not to be had from an index, so these tests use a stand-in.

It has the names and signatures that evolog calls, around one toy application. The tests show
evolog's side only.
"""

import json
import sys

import pytest

from evolog.benchmarks.common import simulation
from evolog.tasks.suites import SuiteOptions, load_suite
from tests.support.runs import MODELS, cli, read
from tests.support.sums import fenced, proposing

STAND_IN = {
    "domains.py": """
import json

def get_domain_dataset(domain):
    for number in range(2):
        name = f"{domain}.note_{number}"
        assertions = [{"type": "notes_has", "text": text} for text in (name, "done")]
        info = {"task_name": name, "initial_state": {"notes": [None]}, "assertions": assertions}
        prompt = [dict(role="system", content="Work."), dict(role="user", content=f"Note {name}")]
        yield {"example_id": number, "prompt": prompt, "info": json.dumps(info)}
""",
    "runner.py": """
def strip_none_values(info):
    return {**info, "initial_state": {"notes": list(filter(None, info["initial_state"]["notes"]))}}

def compute_allowed_services(initial_state, assertions, zapier_tools):
    return sorted(initial_state)
""",
    "schema/world.py": """
from types import SimpleNamespace

def WorldState(notes):
    return SimpleNamespace(notes=notes, meta=SimpleNamespace(allowed_services=None))
""",
    "tools/api.py": """
import base64, json, os, uuid

def api_search(query, top_k=5):
    return json.dumps([{"method": "POST", "url": "notes"}][:top_k])

def api_fetch(world, method, url, params=None, body=None):
    assert world.meta.allowed_services == [url] and params is None
    world.notes.append(json.loads(body)["text"])
    key = os.environ.get("OPENAI_API_KEY")
    return json.dumps({"id": uuid.uuid4().hex, "count": len(world.notes), "key": key})

def base64_encode(text):
    return base64.urlsafe_b64encode(text.encode()).decode()
""",
    "rubric.py": """
def partial_credit(state):
    assert state["initial_state"] == {"notes": []}
    state["_assertion_results"] = results = [
        {"type": a["type"], "params": {"text": a["text"]}, "excluded": False,
         "passed": a["text"] in state["world"].notes}
        for a in state["info"]["assertions"]
    ]
    return sum(result["passed"] for result in results) / len(results)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Puts the stand-in where the loader and the confined jobs import it."""
    files = {f"automationbench/{name}": text for name, text in STAND_IN.items()}
    files["automationbench/__init__.py"] = ""
    for name, text in files.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    plain_job = simulation._job

    def job(*arguments):
        plain = plain_job(*arguments)
        return plain.model_copy(update={"files": plain.files | files})

    monkeypatch.setattr(simulation, "_job", job)
    yield
    for name in [name for name in sys.modules if name.startswith("automationbench")]:
        del sys.modules[name]


def noting(*texts):
    request = '{"method": "POST", "url": "notes", "params": {}, "body": {"text": text}}'
    return (
        "async def solve(task):\n"
        '    seen = [await call_tool("api_search", {"query": "note"})]\n'
        '    seen.append(await call_tool("base64_encode", {"text": "hi"}))\n'
        f"    for text in [{', '.join(texts)}]:\n"
        f'        seen.append(await call_tool("api_fetch", {request}))\n'
        "    return await ask(' | '.join(seen))\n"
    )


def test_simple_is_searched_and_the_six_domains_are_tested(package):
    tasks = load_suite("automationbench", SuiteOptions(), 0).tasks
    assert {task.stratum for task in tasks if task.split == "validation"} == {"simple"}
    assert len({task.stratum for task in tasks if task.split == "test"}) == 6
    assert tasks[0].prompt == "Work.\n\nNote simple.note_0"


def test_a_search_rewards_only_a_world_in_which_all_assertions_hold(
    package, serve, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-endpoint-only")
    (tmp_path / "half.py").write_text(noting('"done"'))
    whole = noting('"done"', "task.prompt.split()[-1]")
    endpoint = serve(proposing(fenced(whole), solver=lambda call: "Finished."))
    options = {"start": tmp_path / "half.py", "limit": 2, "candidates": 1, **MODELS}
    cli(
        "search", "automationbench", "--yes", base_url=endpoint.url, out=tmp_path / "run", **options
    )

    summary = read(tmp_path / "run")
    assert summary["baseline"]["test"] == 0 and summary["best"]["test"] == 1
    shown = "\n".join(call.text for call in endpoint.calls if call.model == "proposer")
    assert "Partial credit: 0.50" in shown and "Failed: notes_has" in shown
    seen = [prompt.split(" | ") for prompt in endpoint.prompts("solver")]
    # Every episode's first note is the first in its world, has the same id, and finds no key.
    [(found, encoded, first)] = {tuple(results[:3]) for results in seen}
    assert "notes" in found and encoded == "aGk="
    assert json.loads(first)["count"] == 1 and json.loads(first)["key"] is None


def test_a_missing_package_is_named_before_anything_is_spent(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "automationbench", None)
    refusal = cli("search", "automationbench", "--dry-run", model="solver", status=2)
    assert "zapier/AutomationBench" in refusal.stderr
