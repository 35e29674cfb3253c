"""What the other commands take on a small run and on one ten times as large, and a bundle's cost
for each question."""

import asyncio
import tempfile
import time
from pathlib import Path

import evolog
from bench import command, world
from bench.endpoint import endpoint

SIZES = (3_000, 30_000)
QUESTIONS = 300
_CANDIDATES = 9
_AGENT = """from openai import OpenAI

client = OpenAI()


def answer(prompt):
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
"""


def on_a_run(folder, calls, url):
    tasks = calls // (3 * (_CANDIDATES + 1))
    options = {"method": "mflow", "repeats": 1, "exhaustive": True, "candidates": _CANDIDATES}
    took = {"search": command.search(folder, tasks, 10, start_calls=3, base_url=url, **options)}
    run = folder / "run"
    for name, more in {
        "verify": {},
        "replay": {"out": folder / "replayed"},
        "fork": {"out": folder / "fork"},
        "regrade": {"grader": "exact"},
        "export": {"out": folder / "export"},
    }.items():
        took[name] = command.run(name, run, **more)
    took["rollback"] = command.run("rollback", run, evolog.open_run(run).archive()[-1].id)
    return {f"{calls:,} calls: {name}, s": spent.wall_s for name, spent in took.items()}


def on_a_bundle(folder, url):
    """Processor time, of this process for the library and of all for the commands."""
    agent = evolog.load_bundle(folder / "run", base_url=url)
    questions = [task["prompt"] for task in world.tasks(QUESTIONS)]

    async def together():
        async with agent.connected() as connection:
            await asyncio.gather(*map(connection.infer, questions))

    def each_ms(work):
        agent(questions[0])
        began = time.process_time()
        work()
        return 1000 * (time.process_time() - began) / QUESTIONS

    (folder / "agent.py").write_text(_AGENT)
    (folder / "call.py").write_text("async def solve(task):\n    return await agent(task.prompt)")
    own = {"program": folder / "call.py", "agent": f"{folder / 'agent.py'}:answer", "model": "m"}
    common = {"test": folder / "tasks.jsonl", "base_url": url}
    tasks = len((folder / "tasks.jsonl").read_text().splitlines())
    plain = command.run(
        "evaluate", program=folder / "start.py", model="m", out=folder / "plain", **common
    )
    through_gateway = command.run("evaluate", **own, out=folder / "own", **common)
    once = command.run("infer", bundle=folder / "run", question=questions[0], base_url=url)
    return {
        "infer, s": once.wall_s,
        "agent(question), three calls: ms a question": each_ms(lambda: list(map(agent, questions))),
        "the same on one connection": each_ms(lambda: asyncio.run(together())),
        f"evaluate on {tasks:,} tasks, three calls: ms a task": 1000 * plain.cpu_s / tasks,
        "the same for your own agent, one call": 1000 * through_gateway.cpu_s / tasks,
    }


def measure():
    figures = {}
    with tempfile.TemporaryDirectory() as scratch, endpoint() as server:
        for calls in SIZES:
            folder = Path(scratch, str(calls))
            figures |= on_a_run(folder, calls, server.url(calls=3))
        return figures | on_a_bundle(folder, server.url(calls=3))
