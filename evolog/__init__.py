"""Search for a better LLM agent for your tasks, with every step in one SQLite log."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evolog.api.branch import aregrade, fork, regrade, rollback
    from evolog.api.deploy import Agent, load_bundle
    from evolog.api.execute import aevaluate, asearch, dry_run, evaluate, search
    from evolog.api.resume import areplay, aresume, replay, resume
    from evolog.api.run import Run, open_run
    from evolog.errors import BadInput, EvologError, Paused
    from evolog.events.tasks import Task
    from evolog.runtime.deployed import Answer

__all__ = [
    "Agent",
    "Answer",
    "BadInput",
    "EvologError",
    "Paused",
    "Run",
    "Task",
    "aevaluate",
    "aregrade",
    "areplay",
    "aresume",
    "asearch",
    "dry_run",
    "evaluate",
    "fork",
    "load_bundle",
    "open_run",
    "regrade",
    "replay",
    "resume",
    "rollback",
    "search",
]

ON_WINDOWS = "evolog does not run on Windows itself, so install and run it inside WSL."
# Searched in this order, the lightest first, so that a query never imports the engine.
_HOMES = (
    "errors",
    "events.tasks",
    "api.run",
    "api.deploy",
    "api.execute",
    "api.resume",
    "api.branch",
)


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if sys.platform == "win32" and name in __all__:
            raise ImportError(ON_WINDOWS)
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"evolog.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module 'evolog' has no attribute {name!r}")
