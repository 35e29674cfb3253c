"""CO-Bench: a folder for each problem, holding config.py and its cases.

A case is a file, or a folder of files, that `load_data` turns into instances. `get_dev` names the
instances for validation; the rest are the test.
"""

import ast
import logging
import re
from pathlib import Path
from typing import Any

from evolog.benchmarks.cobench.grader import config_job
from evolog.benchmarks.common.attachments import attach
from evolog.benchmarks.common.folders import (
    PROBLEM_DEFAULTS,
    Reference,
    data_folder,
    entries,
    files_under,
    folders_with,
    problem,
    read_text,
    run_confined,
)
from evolog.errors import BadInput
from evolog.events.tasks import GraderSpec, Suite, Task
from evolog.options import Conditions
from evolog.tasks.suites import Benchmark, SuiteOptions, TaskSet

_SUITE = Suite(
    name="co-bench",
    description=(
        "Write a Python heuristic for a combinatorial optimisation problem. It is scored on "
        "benchmark instances against the best known values, and an infeasible result scores 0."
    ),
    grader=GraderSpec(name="co-bench"),
    problems=True,
)
_TIMEOUT_S = 10


def _load(options: SuiteOptions, seed: int) -> TaskSet:
    root = data_folder(options, _SUITE.name, "huggingface.co/datasets/CO-Bench/CO-Bench")
    if not (folders := _problem_folders(root)):
        raise BadInput(f"{root} holds no config.py that defines eval_func. Name CO-Bench's folder.")
    tasks = [task for folder in folders for task in _tasks(folder, options.conditions)]
    return TaskSet(_SUITE, tasks)


def _problem_folders(root: Path) -> list[Path]:
    found = folders_with(["config.py"], root, depth=2)
    return [folder for folder in found if "def eval_func" in read_text(folder / "config.py")]


def _tasks(folder: Path, conditions: Conditions) -> list[Task]:
    prompt = _prompt(folder / "config.py")
    config = attach({path.name: path for path in entries(folder) if path.suffix == ".py"})
    cases = {p.name: attach(files_under(p, folder)) for p in entries(folder) if p.suffix != ".py"}
    development, *counts = run_confined(
        [config_job("development_map", config)]
        + [config_job("count", config | files, name) for name, files in cases.items()],
        conditions,
    )
    if development.error:
        raise BadInput(
            f"{folder / 'config.py'} cannot be run ({development.error}). Install what it needs "
            "beside evolog, or leave this problem out."
        )
    chosen: Any = development.value
    visible: Reference = {}
    hidden: Reference = {}
    for (name, files), count in zip(cases.items(), counts, strict=True):
        if not isinstance(count.value, int):
            logging.getLogger("evolog").warning("Leaving out %s: %s", folder / name, count.error)
            continue
        for index in range(count.value):
            shown = chosen is None or (name in chosen and index in (chosen[name] or [0]))
            case: Any = (visible if shown else hidden).setdefault(name, {"files": files})
            case.setdefault("indices", []).append(index)
    if not visible:
        raise BadInput(f"{folder} holds no instance to validate on. Put its data beside config.py.")
    shared: Reference = {"config": config, "timeout_s": _TIMEOUT_S}
    return problem(
        f"{_SUITE.name}:{re.sub('[ -]', '_', folder.name.lower())}",
        prompt,
        shared | {"cases": visible},
        shared | {"cases": hidden} if hidden else None,
    )


def _prompt(path: Path) -> str:
    """The description and the template of `solve`. The rest of the file holds the best values."""
    source = read_text(path)
    parts: dict[str, str | None] = {}
    try:
        for node in ast.parse(source).body:
            match node:
                case ast.Assign(targets=[ast.Name(id="DESCRIPTION")]):
                    parts["DESCRIPTION"] = str(ast.literal_eval(node.value)).strip()
                case ast.FunctionDef(name="solve"):
                    parts["solve"] = ast.get_source_segment(source, node)
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{path} cannot be read ({error}). Restore CO-Bench's file.") from None
    if len(parts) < 2:
        raise BadInput(f"{path} must define DESCRIPTION and solve. Restore CO-Bench's file.")
    return (
        f"{parts['DESCRIPTION']}\n\nImplement this function. It is called once for each instance, "
        f"and must return within {_TIMEOUT_S} seconds on one core.\n\n"
        f"```python\n{parts['solve']}\n```"
    )


CO_BENCH = Benchmark(_load, defaults=PROBLEM_DEFAULTS, find_problems=_problem_folders)
