"""A real search that needs no key: an embedded model learns to route a bicycle shop's messages.

The messages are model-written, for this project.
"""

from pathlib import Path
from typing import Any

from evolog.api.plan import Plan, plan_search
from evolog.events.candidates import Design
from evolog.runtime.blocks import Cot
from evolog.runtime.compiler import compile_blocks

MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def plan_demo(**options: Any) -> Plan:
    start = Design(
        name="One call",
        rationale="Ask which team the message is for.",
        candidate=compile_blocks(Cot(answer="label", instruction="Route the message to a team.")),
    )
    settings: dict[str, Any] = {
        "model": MODEL,
        "grader": "labels",
        "description": "Route a customer's message to the right team of a bicycle shop.",
        "candidates": 2,
        "workers": 1,
        "max_tokens": 32,
        "run_code": False,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return plan_search(Path(__file__).with_name("messages.jsonl"), start=start, **settings | given)
