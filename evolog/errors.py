"""The errors a user can meet. Each message names the cause and the next step."""

from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError


class EvologError(Exception):
    """Something failed that other input would not have prevented."""


class BadInput(EvologError):
    """The input cannot be used. Nothing was spent and nothing was lost."""


class Ambiguous(BadInput):
    """The input can be read in several ways. Giving `option` one of `choices` settles it."""

    def __init__(self, message: str, option: str, choices: Sequence[str]) -> None:
        super().__init__(message)
        self.option = option
        self.choices = choices


class Paused(EvologError):
    """Work cannot go on for now. Nothing is scored for it, and the run can be resumed."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class ProgramFailed(Exception):
    """A candidate's program is at fault, and cannot catch this."""

    def __init__(
        self, message: str, kind: Literal["error", "calls", "time", "memory"] = "error"
    ) -> None:
        super().__init__(message)
        self.kind = kind


class Catchable(Exception):
    """Raised by the host for the program to handle, where it appears as a `RuntimeError`."""

    is_bad_reply = False


def describe(error: ValidationError) -> str:
    """The first few problems of a validation error, on one line."""
    problems = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()[:5]
    ]
    return "; ".join(f"{place}: {message}" if place else message for place, message in problems)
