"""Searches on agents that are written with the real frameworks and know nothing of evolog."""

import asyncio
import json
import shlex
import shutil
import sys
import textwrap
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.frameworks import provider
from tests.support import sums
from tests.support.runs import assert_replays, cli, read, spawn

AGENTS = Path(__file__).parent / "agents"
NODE_MODULES = Path(sys.prefix, "node_modules")
MODELS_BY_ROUTE = {
    "with_langgraph.py": {
        ("embeddings", "text-embedding-3-small"),
        ("chat/completions", "gpt-4.1-mini"),
    },
    "with_agents_sdk.py": {("responses", "gpt-4.1-nano"), ("responses", "gpt-4.1")},
    "with_dspy.py": {("responses", "gpt-4o-mini")},
    "with_anthropic.py": {("messages", "claude-haiku-4-5")},
    "with_node.mjs": {("chat/completions", "gpt-4o")},
}
CONCURRENCY = 2
SMALL = {"candidates": 1, "workers": 1, "repeats": 1, "concurrency": CONCURRENCY, "run_code": False}

pytestmark = pytest.mark.skipif(
    not NODE_MODULES.exists(), reason="needs the agent frameworks: run `make test-frameworks`"
)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or DSPy fetches a price list.


def install(name, folder):
    """Copy an agent into a project of its own, and give the option that names it."""
    file = shutil.copy(AGENTS / name, folder)
    if name.endswith(".py"):
        return {"agent": f"{file}:answer"}
    (folder / "node_modules").symlink_to(NODE_MODULES)
    return {"agent_command": shlex.join(["node", file])}


@pytest.mark.parametrize("name", MODELS_BY_ROUTE)
def test_a_search_improves_an_unchanged_agent_across_a_kill(name, serve, tmp_path):
    rewritten, reached = [], threading.Event()

    async def script(call):
        if call.body["model"] != "proposer" and provider.ADVICE in json.dumps(call.body):
            rewritten.append(call)
            if len(rewritten) == 4:
                reached.set()
                await asyncio.Event().wait()
        return provider.script(call)

    endpoint, run = serve(script, routes=tuple(provider.ROUTES)), tmp_path / "run"
    # With fewer, prompts would be looked for on a validation task, which is then drawn twice.
    tasks = sums.write_tasks(tmp_path / "tasks.jsonl", sums.tasks(24))
    given = {"model": "proposer", "base_url": endpoint.url, "out": run, **install(name, tmp_path)}
    with spawn("search", tasks, "--yes", **given, **SMALL) as process:
        while process.poll() is None and not reached.wait(0.1):
            pass
        process.kill()
        assert reached.is_set(), process.communicate()
    cli("resume", run)

    summary = read(run)
    assert summary["best"]["test"] == 1 > summary["baseline"]["test"]
    calls = [call for call in endpoint.calls if call.body["model"] != "proposer"]
    assert {(provider.route(call), call.body["model"]) for call in calls} == MODELS_BY_ROUTE[name]

    sent = Counter(json.dumps(call.body, sort_keys=True) for call in calls)
    assert 1 <= len(calls) - len(sent) <= CONCURRENCY, "only the calls in flight are sent again"
    if name in ("with_agents_sdk.py", "with_anthropic.py"):
        assert {provider.SIGNATURE in body for body in sent if "call_1" in body} == {True}

    (tutor,) = (file for file in run.glob("prompts/*.txt") if "You are a tutor" in file.read_text())
    assert provider.ADVICE in tutor.read_text()
    assert provider.ADVICE in tutor.with_suffix(".diff").read_text()
    assert_replays(run)


def measure(source, serve, folder, script=provider.script, status=0):
    """Score an agent as it is, on two sums that its model gets right."""
    (folder / "mine.py").write_text(textwrap.dedent(source))
    rows = [task for task in sums.tasks() if sums.chance(task["prompt"]) < provider.SKILL][:2]
    endpoint = serve(script, routes=tuple(provider.ROUTES))
    given = {"agent": f"{folder / 'mine.py'}:answer", "model": "proposer", "base_url": endpoint.url}
    options = {"method": "mflow", "candidates": 0, "test_frac": 0, "repeats": 1, "concurrency": 1}
    tasks = sums.write_tasks(folder / "tasks.jsonl", rows)
    result = cli(
        "search",
        tasks,
        "--yes",
        out=folder / "run",
        status=status,
        train_frac=0,
        **given,
        **options,
    )
    return result.output, endpoint.calls[1:]


def test_dspy_reaches_anthropics_models(serve, tmp_path):
    source = """
        import dspy
        def answer(question):
            return dspy.LM("anthropic/claude-haiku-4-5")(question)[0]
    """
    _, calls = measure(source, serve, tmp_path)
    assert list(map(provider.route, calls)) == ["messages"] * 2
    assert read(tmp_path / "run")["best"]["validation"] == 1


def test_langchain_may_insist_on_a_cache_but_keeps_nothing_between_tasks(serve, tmp_path):
    source = """
        from langchain_core.caches import InMemoryCache
        from langchain_core.globals import set_llm_cache
        from langchain_openai import ChatOpenAI
        set_llm_cache(InMemoryCache())
        model = ChatOpenAI(model="gpt-4o", cache=True)
        def answer(question):
            model.invoke("Get ready.")
            return model.invoke(question).content
    """
    _, calls = measure(source, serve, tmp_path)
    assert [call.prompt for call in calls].count("Get ready.") == 2
    assert read(tmp_path / "run")["best"]["validation"] == 1


def test_a_stream_keeps_its_log_probabilities(serve, tmp_path):
    source = """
        import openai
        def answer(question):
            asked = {"messages": [{"role": "user", "content": question}], "logprobs": True}
            with openai.chat.completions.stream(model="gpt-4o", **asked) as stream:
                (only,) = stream.get_final_completion().choices[0].logprobs.content
            return only.token
    """

    def script(call):
        reply = provider.script(call)
        if call.body.get("logprobs"):
            (choice,) = reply["choices"]
            token = {"token": choice["message"]["content"], "logprob": -1, "top_logprobs": []}
            choice["logprobs"] = {"content": [token]}
        return reply

    measure(source, serve, tmp_path, script)
    assert read(tmp_path / "run")["best"]["validation"] == 1


def test_a_thinking_budget_over_the_runs_cap_names_the_flag(serve, tmp_path):
    source = """
        import anthropic
        def answer(question):
            return anthropic.Anthropic().messages.create(
                model="claude-haiku-4-5",
                max_tokens=12000,
                thinking={"type": "enabled", "budget_tokens": 9000},
                messages=[{"role": "user", "content": question}],
            ).content[-1].text
    """
    output, calls = measure(source, serve, tmp_path, status=3)
    assert "give --max-tokens 12000" in output
    assert "messages" not in map(provider.route, calls)
