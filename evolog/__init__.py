"""Search for a better LLM agent for your tasks, with every step in one SQLite log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evolog.api.deploying import Agent, Answer, load_bundle
    from evolog.api.forking import fork
    from evolog.api.regrading import aregrade, regrade
    from evolog.api.replaying import areplay, replay
    from evolog.api.resuming import aresume, resume
    from evolog.api.run import Run, open_run
    from evolog.api.running import aevaluate, asearch, dry_run, evaluate, search
    from evolog.api.withdrawing import rollback
    from evolog.errors import BadInput, EvologError, Paused
    from evolog.events.tasks import Task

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

# Searched in this order, the lightest first, so that a query never imports the engine.
_HOMES = (
    "errors",
    "events.tasks",
    "api.run",
    "api.deploying",
    "api.running",
    "api.resuming",
    "api.replaying",
    "api.withdrawing",
    "api.forking",
    "api.regrading",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"evolog.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'evolog' has no attribute {name!r}")
