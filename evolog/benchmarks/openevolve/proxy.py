"""The program as an evaluator sees it. Every use of it is passed on to the solution's job.

Only a job's first process can reach the other job. It relays the requests of any process that the
evaluator starts, through files and named pipes, since a job has no sockets.
"""

import contextlib
import os
import runpy
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from evolog.tasks.graders.harness import remote

_ROOT = Path(__file__).absolute().parents[1]
_REQUESTS = _ROOT / "harness" / "requests"
_SOURCE = """\
import sys
sys.path.append({root!r})
from harness.proxy import become_program
become_program(globals(), {first_program!r}, {process})
"""
_CALL = b'["call'
_exchange = remote.exchange
_replies: dict[bytes, bytes] = {}

call_times: list[float] = []
"""For a timed problem, the seconds that each call took, starting with loading the solution."""


def write(path: Path, first_program: str | None) -> None:
    """Write the file for the evaluator to import or run. For a timed problem, name its first."""
    if first_program:
        remote.exchange = _timed_exchange
    os.mkfifo(_REQUESTS)
    threading.Thread(target=_relay, args=[os.open(_REQUESTS, os.O_RDWR)], daemon=True).start()
    path.write_text(
        _SOURCE.format(root=str(_ROOT), first_program=first_program, process=os.getpid())
    )


def become_program(namespace: dict[str, Any], first_program: str | None, process: int) -> None:
    if os.getpid() != process:
        remote.exchange = _ask_relay
    os.register_at_fork(after_in_child=lambda: setattr(remote, "exchange", _ask_relay))
    if namespace.get("__name__") == "__main__":
        exit_code, stdout, stderr = remote.solution.run(sys.argv[1:], sys.stdin.buffer.read())
        sys.stdout.buffer.write(stdout)
        sys.stderr.buffer.write(stderr)
        sys.exit(int(exit_code))
    namespace["__getattr__"] = remote.solution.load().__getattr__
    if first_program:
        # AlgoTune's evaluators ask the program's own class whether a result is right.
        original = runpy.run_path(first_program).items()
        namespace.update({name: value for name, value in original if hasattr(value, "is_solution")})


def _timed_exchange(request: bytes) -> bytes:
    """Evaluators repeat a call, which a cache could answer in no time. Only the first is made."""
    if request in _replies:
        return _replies[request]
    seconds, _, reply = _exchange(request).partition(b" ")
    if request.startswith(_CALL):
        _replies[request] = reply
        call_times.append(0)
    if call_times:  # A lazy result does its work later, and that counts too.
        call_times[-1] += float(seconds)
    return reply


def _ask_relay(request: bytes) -> bytes:
    with tempfile.TemporaryDirectory(dir=_REQUESTS.parent) as folder:
        message, answered = Path(folder, "message"), Path(folder, "answered")
        message.write_bytes(request)
        os.mkfifo(answered)
        with answered.open("r+b", buffering=0) as signal:
            _REQUESTS.write_text(f"{folder}\n")
            signal.read(1)
        return message.read_bytes()


def _relay(requests: int) -> None:
    for line in os.fdopen(requests):
        message, answered = (Path(line.strip(), name) for name in ("message", "answered"))
        with contextlib.suppress(OSError):  # The evaluator may have ended that process.
            request = message.read_bytes()
            message.write_bytes(reply := remote.exchange(request))
            with contextlib.suppress(Exception):  # This keeps a traceback for the feedback.
                remote.read_reply(reply, calling=request.startswith(_CALL))
            with answered.open("r+b", buffering=0) as signal:
                signal.write(b".")
