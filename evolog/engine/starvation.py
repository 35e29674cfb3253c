"""Noticing that replies are unusable because of the settings or the endpoint, not a candidate."""

from collections import Counter, defaultdict

from evolog.errors import Paused
from evolog.events.effects import Problem
from evolog.events.settings import Role
from evolog.runtime.calls import Caller

_FEWEST: dict[Role, int] = {"solver": 16, "proposer": 12, "judge": 16}
_BLANK_STREAK = 32
_NEW_CAP = (
    "Use a larger --max-tokens, in a new search or with `evolog fork`, or turn the model's "
    "reasoning down with --model-options."
)
ADVICE: dict[Problem, str] = {
    "blank": f"A model that spends its token cap on reasoning gives empty replies. {_NEW_CAP}",
    "cut_off": f"The run is starved by its token cap. {_NEW_CAP}",
    "too_long": "Use a smaller --max-tokens, or a model with a longer context.",
    "filtered": "The provider's content filter refuses these tasks; try another provider.",
    "rejected": "The endpoint refuses an option; check --model-options.",
    "malformed": "The model does not follow the format; try a stronger one.",
}


class Starvation:
    def __init__(self) -> None:
        self.trusted: set[str] = set()
        """The starting candidates. Any other may well have brought its problems on itself."""
        self._replies: defaultdict[Role, Counter[Problem | None]] = defaultdict(Counter)
        self._blank_streak = 0

    def notice(self, caller: Caller, problem: Problem | None) -> Paused | None:
        self._blank_streak = self._blank_streak + 1 if problem == "blank" else 0
        if self._blank_streak >= _BLANK_STREAK:
            return Paused(
                "starved", f"The last {_BLANK_STREAK} replies were blank. {ADVICE['blank']}"
            )
        proposed = caller.phase != "filter" and caller.candidate_id not in self.trusted
        if caller.role == "solver" and proposed:
            return None
        replies = self._replies[caller.role]
        replies[problem] += 1
        unusable = replies.total() - replies[None]
        if problem and unusable >= _FEWEST[caller.role] and unusable > 2 * replies[None]:
            share = f"{unusable} of the {caller.role}'s {replies.total()} replies were unusable"
            return Paused("starved", f"{share} ({problem.replace('_', ' ')}). {ADVICE[problem]}")
        return None
