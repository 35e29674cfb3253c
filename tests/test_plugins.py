"""What another package can add through entry points, and what is imported for whom."""

import json
import os
import subprocess
import sys

from tests.support.runs import read
from tests.support.sums import tasks, write_tasks
from tests.tasks.test_problems import write

PLUGIN = """
from pydantic import Field
from evolog.extend import Benchmark, Grade, Grader, GraderSpec, Suite, SuiteOptions, Task, TaskSet

class Length(Grader):
    async def grade(self, task, result, services):
        return Grade(score=len(result))

class Options(SuiteOptions):
    words: int = Field(40, description="How many words to spell.")

def load(options, seed):
    prompts = [f"Spell word {n} of {options.data.name}." for n in range(options.words)]
    tasks = [Task(id=prompt, prompt=prompt, answer="-") for prompt in prompts]
    return TaskSet(Suite(name="spelling", grader=GraderSpec(name="length")), tasks)

SPELLING = Benchmark(
    load, Options, defaults={"test_frac": 0.5}, find_problems=lambda folder: folder.glob("*.words")
)
"""
ENTRY_POINTS = """
[evolog.suites]
spelling = spelling:SPELLING
[evolog.graders]
length = spelling:Length
"""
_MAIN = """
import atexit, json, sys
atexit.register(lambda: print(json.dumps(list(sys.modules))))
from evolog_cli import main
main()
"""


def modules_after(*arguments, **variables):
    command = [sys.executable, "-c", _MAIN, *map(str, arguments)]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1])


def test_a_package_adds_a_grader_and_a_suite_with_its_own_flag_defaults_and_folder(serve, tmp_path):
    files = {
        "site/spelling.py": PLUGIN,
        "site/spelling-1.dist-info/METADATA": "Name: spelling\nVersion: 1",
        "site/spelling-1.dist-info/entry_points.txt": ENTRY_POINTS,
        "english/a.words": "",
        "p.py": "async def solve(task):\n    return await ask(task.prompt)",
    }
    write(tmp_path, files)
    modules_after(
        *("search", tmp_path / "english", "--words=12", "--yes", "--candidates=0", "--model=m"),
        *("--start", tmp_path / "p.py", "--out", tmp_path / "run"),
        *("--base-url", serve(lambda call: "seven!!").url),
        PYTHONPATH=str(tmp_path / "site"),
    )
    summary = read(tmp_path / "run")
    assert (summary["tasks"]["test"], summary["best"]["test"]) == (6, 7)


def test_a_search_on_a_file_imports_no_benchmark(tmp_path):
    file = write_tasks(tmp_path / "tasks.jsonl", tasks())
    modules = modules_after("search", file, "--model=m", "--dry-run")
    assert "evolog.tasks.suites" in modules
    assert [name for name in modules if name.startswith("evolog.benchmarks")] == []
