"""The main loop of a simulation's job, whose folder holds a benchmark's `simulator.py`."""

import json
from importlib import import_module
from itertools import count
from typing import Any


def serve(scenario: Any) -> None:
    # `llm` is a job's one way to wait for the host. Here it reaches no model.
    exchange = globals()["llm"]
    simulator = import_module("simulator").Simulator(scenario)
    outcome: Any = None
    for answered in count():
        method, arguments = json.loads(exchange(json.dumps([answered, outcome])))
        try:
            outcome = {"value": getattr(simulator, method)(*arguments)}
        except (ImportError, OSError):
            raise  # The installation is at fault, whatever was asked.
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
