"""AutomationBench's simulated applications and its rubric."""

import random
import uuid
from copy import deepcopy
from typing import Any

# A job's `random` is seeded, so a record gets the same id whenever an episode is played.
uuid.uuid4 = lambda: uuid.UUID(int=random.getrandbits(128), version=4)


class Simulator:
    def __init__(self, scenario: dict[str, Any]) -> None:
        from automationbench.schema.world import WorldState

        self._scenario = scenario
        self._world = WorldState(**deepcopy(scenario["initial_state"]))
        self._world.meta.allowed_services = scenario["allowed_services"]

    def use(self, tool: str, arguments: dict[str, Any]) -> Any:
        from automationbench.tools import api

        world = [self._world] if tool == "api_fetch" else []
        return getattr(api, tool)(*world, **arguments)

    def check(self, assertions: list[dict[str, Any]]) -> Any:
        """The share of scored assertions that hold, and the outcome of each."""
        from automationbench.rubric import partial_credit

        state = {
            "world": self._world,
            "initial_state": deepcopy(self._scenario["initial_state"]),
            "info": {"assertions": assertions},
        }
        return partial_credit(state), state.get("_assertion_results", [])
