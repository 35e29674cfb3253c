"""The forms in which earlier releases stored events, and how each becomes today's as it is read.

A stored row is never edited. Nothing else in evolog knows of an old form.
"""

from collections.abc import Callable
from typing import Any

Body = dict[str, Any]
FirstOf = Callable[[str], Body]
"""Gives the stored body of the log's first event of a type, for an upgrade that needs it."""

EPISODE_PURPOSE = """
    CASE WHEN version > 1 THEN coalesce(json_extract(body, '$.purpose'), 'validation')
        WHEN json_extract(body, '$.repeat') < 0 THEN 'hard'
        WHEN json_extract(body, '$.repeat') >= 1000000 THEN 'control'
        WHEN json_extract(body, '$.repeat') >= 1000 THEN 'probe'
        WHEN json_extract(body, '$.task_id') IN (
            SELECT value FROM history, json_each(history.body, '$.test')
            WHERE history.type = 'tasks_split') THEN 'test'
        ELSE 'validation' END"""
"""What `_episode_1` does, for the views, which other programs read without evolog."""


def upgrade(type_name: str, version: int, body: Body, first_of: FirstOf) -> Body:
    while step := _STEPS.get((type_name, version)):
        body, version = step(body, first_of), version + 1
    return body


def _started_1(body: Body, _: FirstOf) -> Body:
    """The models and the rules followed from the settings, and an evaluation was a method."""
    settings = dict(body["settings"])
    searching = settings["method"] != "evaluate"
    if not searching:
        del settings["method"]
    models: Body = {"solvers": [_model_1(settings, "solver")]}
    if searching:
        models["proposer"] = _model_1(settings, "proposer")
    if body["suite"]["grader"]["name"] == "judge":
        models["judge"] = _model_1(settings, "judge")
    rules = {
        "task_calls": settings["task_calls"],
        "budget_usd": settings.get("episode_budget_usd"),
        "run_code": settings["run_code"],
        "outer_context": settings["method_options"].get("outer_context") is not False,
    }
    mode = "search" if searching else "evaluate"
    return body | {"mode": mode, "settings": settings, "models": models, "rules": rules}


def _model_1(settings: Body, role: str) -> Body:
    name = settings.get(f"{role}_model") or settings["model"]
    inherited = settings["model_options"] if name == settings["model"] else {}
    return {
        "name": name,
        "max_tokens": settings.get(f"{role}_max_tokens") or settings["max_tokens"],
        "options": settings.get(f"{role}_options", inherited),
    }


def _conditions_1(body: Body, first_of: FirstOf) -> Body:
    """Each role had one model, and so one price."""
    started = first_of("run_started")
    prices = {
        role: {_model_1(started["settings"], role)["name"]: price}
        for role, price in body["prices"].items()
    }
    return body | {"logic_version": started["logic_version"], "prices": prices}


def _episode_1(body: Body, first_of: FirstOf) -> Body:
    """The purpose followed from the repeat and the split, and a failure's kind was not kept."""
    repeat = body["repeat"]
    if 0 <= repeat < 1000:
        tested = body["task_id"] in first_of("tasks_split").get("test", ())
        purpose = "test" if tested else "validation"
    else:
        purpose = "hard" if repeat < 0 else "control" if repeat >= 1_000_000 else "probe"
    return {"purpose": purpose, **body}


_STEPS: dict[tuple[str, int], Callable[[Body, FirstOf], Body]] = {
    ("run_started", 1): _started_1,
    ("conditions_set", 1): _conditions_1,
    ("episode_finished", 1): _episode_1,
}
