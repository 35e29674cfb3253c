"""A process that loads the user's agent once, and then runs it on one task at a time.

A task is a line of JSON on stdin. Loading, and each task, is answered by a line on stdout.
"""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from pydantic_core import to_json

from evolog.errors import BadInput
from evolog.keys import without_keys
from evolog.text import clip, well_formed
from evolog.user_code import Loader

INSIDE_AGENT = "EVOLOG_AGENT"
"""A variable that is set in an agent's processes."""


class Outcome(NamedTuple):
    result: str = ""
    error: str | None = None


def outcome_of(
    call: Callable[[], object], finish: Callable[[Coroutine[Any, Any, Any]], object]
) -> Outcome:
    """Call a sync or async agent. A sync one is free to run an event loop of its own."""
    try:
        result = call()
        if inspect.iscoroutine(result):
            result = finish(result)
        if result is None:
            return Outcome(error="returned nothing")
        text = result if isinstance(result, str) else to_json(result, fallback=str).decode()
    except BaseException as error:
        said = without_keys(f"raised {type(error).__name__}: {error}")
        return Outcome(error=clip(well_formed(said), 2000))
    return Outcome(well_formed(text))


def _turn_off_caches() -> None:
    """A framework that answers from its cache never sends a candidate's prompts."""
    if dspy := sys.modules.get("dspy"):
        dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    if (langchain := sys.modules.get("langchain_core.globals")) and langchain.get_llm_cache():
        # An empty one, since a model with `cache=True` fails without any.
        langchain.set_llm_cache(import_module("langchain_core.caches").InMemoryCache())
    if litellm := sys.modules.get("litellm"):
        litellm.disable_cache()


def _main(reference: str) -> None:
    # The agent gets neither pipe: what it prints joins stderr.
    tasks, outcomes = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def report(outcome: Outcome) -> None:
        print(json.dumps(outcome), file=outcomes, flush=True)

    try:
        function = Loader().function(reference)
    except BadInput as error:
        return report(Outcome(error=str(error)))
    report(Outcome())
    runner = asyncio.Runner()  # One loop, to which a client made at import time stays bound.
    for line in tasks:
        _turn_off_caches()
        report(outcome_of(partial(function, json.loads(line)), runner.run))
    return None


if __name__ == "__main__":
    _main(sys.argv.pop())
