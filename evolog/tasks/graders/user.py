"""The user's own grader: `grade(task, answer)`, which returns a score, feedback and parts."""

import inspect
import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from evolog import user_code
from evolog.errors import BadInput, Paused
from evolog.events.tasks import GraderSpec, Task
from evolog.tasks.graders.base import Grade, Grader, Services
from evolog.text import clip, well_formed


class UserGrader(Grader):
    """Without its function it can still read answers, which is all that a bundle needs."""

    bare_answers = True

    def __init__(self, spec: GraderSpec, function: user_code.Function | None = None) -> None:
        super().__init__(spec)
        self._function = function
        try:
            if function:
                inspect.signature(function).bind("task", "answer")
        except TypeError:
            raise BadInput(f"{spec.name} must take two arguments: (task, answer).") from None

    def check(self, task: Task) -> None:
        """What a reference must hold is the function's own business."""

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        assert self._function
        try:
            returned = await user_code.call(self._function, task.model_copy(deep=True), result)
        except (Exception, SystemExit) as error:
            raise self._broken(task, f"raised {type(error).__name__}: {error}") from error
        score, feedback, parts = _unpacked(returned)
        try:
            named = {well_formed(str(name)): _finite(part) for name, part in parts.items()}
            score = fmean(named.values()) if score is None else _finite(score)
        except (AttributeError, TypeError, ValueError, OverflowError):
            shown = clip(repr(returned), 100)
            fault = "whose score and named parts must be finite numbers"
            fault = "which is not a finite number" if parts == {} else fault
            raise self._broken(task, f"returned {shown}, {fault}") from None
        return Grade(score=score, feedback=well_formed(str(feedback or "")), parts=named or None)

    def _broken(self, task: Task, what: str) -> Paused:
        where = f"task {task.id} ({clip(task.prompt, 60)!r})"
        return Paused("grader", f"On {where}, {self.spec.name} {what}. Repair the grader.")


def _unpacked(returned: Any) -> tuple[Any, Any, Any]:
    """The score, the feedback and the parts."""
    if isinstance(returned, Grade):
        returned = dict(returned)
    if isinstance(returned, Mapping):
        parts = returned.get("parts")
        return returned.get("score"), returned.get("feedback"), {} if parts is None else parts
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return returned[0], returned[1], {}
    return returned, None, {}


def _finite(number: Any) -> float:
    if isinstance(number, str | bytes) or not math.isfinite(number):
        raise ValueError
    return float(number)
