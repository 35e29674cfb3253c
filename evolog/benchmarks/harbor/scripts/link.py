"""An SDK's side of its link to evolog: lines of JSON on stdin and stdout.

Import it before the SDK. From then on the process connects to the gateway alone, whatever a
release of the SDK would like to report or download.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

BASE_URL, API_KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
PATIENCE_S = 7 * 24 * 3600
"""For the model's reply. evolog does the retrying, and a call may wait its turn under a cap."""

_GATEWAY = (urlsplit(BASE_URL).hostname, urlsplit(BASE_URL).port)
_incoming, _outgoing = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")


class Output(NamedTuple):
    exit_code: int | None
    """None if the command was stopped at its time limit."""
    text: str


def execute(command: str, timeout_s: float | None, user: str | None = None) -> Output:
    """Run a command in the episode's container."""
    _send(["execute", {"command": command, "timeout_s": timeout_s, "user": user}])
    return Output(*json.loads(_incoming.readline()))


def begin() -> None:
    """Setting up is over, and the task's time starts."""
    _send(["begin", None])


def report(text: str) -> None:
    """Add to the episode's result, which the proposer reads."""
    _send(["report", text])


def serve(solve: Callable[[str, str], None]) -> None:
    """Call `solve(prompt, model)` for one task after another."""
    _send(["", None])  # Loaded, as a worker says it.
    while line := _incoming.readline():
        prompt, model = json.loads(line)
        try:
            solve(prompt, f"openai/{model}")
        except Exception as error:
            _send(["end", f"raised {type(error).__name__}: {error}"])
        else:
            _send(["end", None])


def _send(message: object) -> None:
    print(json.dumps(message), file=_outgoing, flush=True)


def _only_the_gateway(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments[1] if event == "socket.connect" else arguments
        if tuple(address[:2]) != _GATEWAY:
            raise PermissionError("this process may connect only to evolog's gateway")


sys.addaudithook(_only_the_gateway)
# The SDK gets neither pipe: what it prints joins stderr.
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
