"""The solution's job: it offers the solution as a module to import, or as a script to run."""

import subprocess
import sys
import types
from functools import cache

from evolog.tasks.graders.harness import solution


def serve() -> None:
    solution.offer(types.SimpleNamespace(load=cache(solution.load_or_exit), run=_run))


def _run(arguments: list[str], stdin: bytes) -> tuple[int, bytes, bytes]:
    command = [sys.executable, solution.FILE, *arguments]
    ended = subprocess.run(command, input=stdin, capture_output=True, check=False)
    return ended.returncode, ended.stdout, ended.stderr
