"""BFCL's simulated services and its multi-turn checker. Both pass call strings to `eval`."""

from typing import Any

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

_AGENT = "agent"


class Simulator:
    def __init__(self, entry: dict[str, Any]) -> None:
        self._entry = entry
        self.execute([])  # Builds the services.

    def execute(self, calls: list[str]) -> Any:
        entry = self._entry
        results, _ = execute_multi_turn_func_call(
            calls,
            entry["initial_config"],
            entry["involved_classes"],
            _AGENT,
            entry["id"],
            long_context="long_context" in entry["id"],
        )
        return results

    def check(self, turns: list[list[list[str]]], reference: list[list[str]]) -> str | None:
        """What is wrong with a conversation's calls, if anything."""
        category = self._entry["id"].rpartition("_")[0]
        verdict = multi_turn_checker(turns, reference, self._entry, category, _AGENT)
        if verdict["valid"]:
            return None
        details = verdict.get("details", {})
        found = details.get("differences") or details.get("missing_items") or ""
        return f"{verdict['error_message']} {found}".strip()
