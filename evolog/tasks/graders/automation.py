"""The `automationbench` grader: the final state of AutomationBench's simulated applications."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from pydantic import JsonValue, PositiveInt

from evolog.events.tasks import Task
from evolog.sandbox.confined import Confinement
from evolog.tasks.graders.base import Grade
from evolog.tasks.graders.environment import EnvironmentGrader
from evolog.tasks.graders.simulation import SimulatedEnvironment, Simulation, simulate
from evolog.text import clip

Payload = str | dict[str, JsonValue] | list[JsonValue] | None


class AutomationGrader(EnvironmentGrader):
    answer_format = "Do the work through the tools. Only the applications' final state is graded."
    tools: ClassVar[Mapping[str, str]] = {
        "api_search": "(query: string, top_k?: integer) Finds REST endpoints by keywords.",
        "api_fetch": (
            "(method: string, url: string, params?: object, body?: object) Calls an endpoint by "
            "the full URL that api_search gave."
        ),
        "base64_encode": "(text: string) Encodes text as base64url, as Gmail's bodies need.",
    }
    needs = ("scenario", "assertions")

    @asynccontextmanager
    async def open(self, task: Task, confinement: Confinement) -> AsyncIterator["_Workplace"]:
        async with simulate("automation", task.reference["scenario"], confinement) as world:
            yield _Workplace(world, task.reference["assertions"])


class _Workplace(SimulatedEnvironment):
    def __init__(self, world: Simulation, assertions: JsonValue) -> None:
        self._world = world
        self._assertions = assertions

    async def api_search(self, query: str, top_k: PositiveInt = 5) -> Any:
        return await self._world.ask("use", "api_search", {"query": query, "top_k": top_k})

    async def api_fetch(
        self, method: str, url: str, params: Payload = None, body: Payload = None
    ) -> Any:
        request = {"method": method, "url": url, "params": _text(params), "body": _text(body)}
        return await self._world.ask("use", "api_fetch", request)

    async def base64_encode(self, text: str) -> Any:
        return await self._world.ask("use", "base64_encode", {"text": text})

    async def verdict(self) -> Grade:
        credit, outcomes = await self._world.ask("check", self._assertions)
        failures = [
            clip(f"Failed: {outcome['type']} {json.dumps(outcome['params'])}", 400)
            for outcome in outcomes
            if not (outcome["passed"] or outcome["excluded"])
        ]
        feedback = "\n".join([f"Partial credit: {credit:.2f}.", *failures])
        return Grade(score=credit == 1, feedback=feedback)


def _text(payload: Payload) -> str | None:
    """The benchmark takes JSON as text, and an empty object for none."""
    return (payload if isinstance(payload, str) else json.dumps(payload)) if payload else None
