"""The docs' commands and the examples run, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evolog_cli.generated import reference
from tests.support import sums
from tests.support.runs import cli, read

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", (ROOT / page).read_text())


def router(call):
    if call.prompt.startswith(("You design agents", "You improve a")):
        return sums.fenced(sums.program(call.number))
    return "Answer: repairs"


@pytest.fixture
def checkout(serve, tmp_path, monkeypatch):
    """A working folder with the files that the docs name, and an endpoint in the environment."""
    shutil.copytree(
        ROOT / "evolog" / "demo",
        tmp_path / "evolog" / "demo",
        ignore=shutil.ignore_patterns("*.py*"),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", serve(router).url)
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_of_a_page_run(checkout, page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("evolog ")
    ]
    outputs = [cli(*command, stdin="y\n").stdout for command in commands]
    assert "repairs\n" in outputs
    assert any("baseline" in output for output in outputs)


def test_the_commands_that_ship_and_gate_run(checkout):
    tasks = "evolog/demo/messages.jsonl"
    cli("search", tasks, model="gpt-6-luna", candidates=0, limit=12, out="runs/tutorial", yes=True)
    rows = [{"prompt": f"Spoke {n} of my wheel is bent", "answer": "repairs"} for n in range(8)]
    sums.write_tasks(checkout / "new-tasks.jsonl", rows)
    for line in "".join(blocks("docs/deploying.md", "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "python":
            done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
            assert done.stdout == "repairs\n", done.stderr
        elif words[0] != "serve":  # It never ends, and has tests of its own.
            cli(*words)
    assert read(checkout / "runs" / "gate")["gate"]["passed"]


def test_the_librarys_first_example_runs(checkout, capsys):
    source = blocks("docs/library.md", "python")[0].replace(
        "tasks.csv", "evolog/demo/messages.jsonl"
    )
    exec(source.replace("budget_usd=1", "budget_usd=1, candidates=1"), {})
    assert capsys.readouterr().out.endswith("repairs\n")


def test_the_example_with_a_grader_and_a_tool_runs(serve, tmp_path):
    def storekeeper(call):
        if call.prompt.startswith("You improve a"):
            return sums.fenced(sums.program(call.number))
        if call.prompt.startswith("Tool result"):
            return f"Answer: {call.prompt.split()[-1]}"
        item = re.search(r"part \d+", call.prompt)
        request = f'{{"name": "stock", "arguments": {{"item": "{item and item[0]}"}}}}'
        return sums.fenced(request, "tool")

    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "own_grader_and_tool.py"],
        cwd=tmp_path,
        env={**os.environ, "OPENAI_BASE_URL": serve(storekeeper).url},
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith(f"\n{7 * 37 % 101}\n"), done.stderr


def test_the_example_plugin_adds_a_method_a_suite_and_a_grader(serve, tmp_path):
    installed = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", installed]
    subprocess.run([*install, ROOT / "examples" / "plugin"], check=True)
    url = serve(lambda call: "skill 100" if "Improve" in call.prompt else sums.solve(call)).url
    search = ["search", "doubling", "--method", "reword", "--model", "m", "--candidates", "2"]
    for command in (
        [*search, "--base-url", url, "--yes", "--out", "run"],
        ["replay", "run", "--out", "again"],
    ):
        environment = {**os.environ, "PYTHONPATH": str(installed)}
        subprocess.run(
            [sys.executable, "-m", "evolog_cli", *command],
            cwd=tmp_path,
            env=environment,
            check=True,
        )
    summary = read(tmp_path / "again")
    assert (summary["grader"], summary["best"]["test"]) == ("last-word", 1)


def test_the_demo_runs_on_the_embedded_model(tmp_path):
    """A smaller demo, since the whole one takes a minute or two of every core."""
    pytest.importorskip("mistralrs", reason="needs the local extra")
    from evolog.api.execute import start
    from evolog.demo import plan_demo

    run = start(plan_demo(limit=20, train_frac=0.7, test_frac=0.1, candidates=1), tmp_path)
    assert (run.summary().status, run.summary().proposals) == ("done", {"kept": 1})
    assert run.summary().method == "reflect"
    assert run.archive()[-1].name.startswith("examples = ")


def test_the_reference_of_the_command_line_is_current():
    assert (ROOT / "docs" / "cli.md").read_text() == reference(), "run `make generated`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
