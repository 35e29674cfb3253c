"""The process that restricts itself for good and then becomes the job."""

import atexit
import contextlib
import json
import linecache
import os
import random
import resource
import signal
import socket
import sys
import threading
import traceback
import types
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from . import landlock, linux, seccomp
from .usage import proc_fields
from .wire import Kind, Link

CHANNEL = 3
"""The descriptor of a Python job's link to its supervisor."""
_SOURCE_NAME = "main.py"
_MAX_OPEN_FILES = 512


class Policy(NamedTuple):
    """What is the same for every job, and so is worked out once."""

    readable: list[Path] | None
    """None in a container, which holds no file of the user's."""
    syscall_filter: bytes


def confine(job: dict[str, Any], scratch: Path, policy: Policy) -> None:
    linux.set_traceable(True)
    os.setsid()
    os.chdir(scratch)
    os.umask(0o022)
    os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
    inherited_kb = int(proc_fields(os.getpid(), "status")["VmData"])
    for kind, limit in (
        (resource.RLIMIT_DATA, (inherited_kb << 10) + (job["memory_mb"] << 20)),
        (resource.RLIMIT_FSIZE, job["disk_mb"] << 20),
        (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (lowest, lowest))
    linux.drop_privileges()
    if policy.readable is not None:
        landlock.restrict(policy.readable, scratch)
        # From Python 3.15, describing a failed import lists every folder on the path.
        sys.path[:] = [folder for folder in sys.path if not _is_closed(folder)]
    seccomp.restrict(policy.syscall_filter)


def _is_closed(folder: str) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def become_bash(job: dict[str, Any], bash: str) -> NoReturn:
    os.close(CHANNEL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        # As an argument, the script is in no file that a program which it runs could read.
        os.execv(bash, ["bash", "--norc", "-c", job["source"], "main.sh"])
    except (OSError, ValueError) as error:
        print(f"The script cannot be run: {error}", file=sys.stderr, flush=True)
        os._exit(126)


def become_python(job: dict[str, Any]) -> NoReturn:
    exit_code = 0
    try:
        _run_python(job)
    except SystemExit as stop:
        if isinstance(stop.code, int):
            exit_code = stop.code & 0xFF
        elif stop.code is not None:
            print(stop.code, file=sys.stderr)
            exit_code = 1
    except BaseException as error:
        exit_code = 1
        _print_traceback(error)
    with contextlib.suppress(Exception):
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(exit_code)


class _Host:
    """The calls that a job can make to evolog, one at a time."""

    def __init__(self) -> None:
        os.set_inheritable(CHANNEL, False)
        self._link = Link(socket.socket(fileno=CHANNEL))
        self._lock = threading.Lock()
        self._process = os.getpid()

    def llm(self, prompt: str, *, temperature: float = 0.3, max_tokens: int = 512) -> str:
        return self.llm_batch([prompt], temperature=temperature, max_tokens=max_tokens)[0]

    def llm_batch(
        self, prompts: list[str], *, temperature: float = 0.3, max_tokens: int = 512
    ) -> list[str]:
        request = {"prompts": prompts, "temperature": temperature, "max_tokens": max_tokens}
        reply = json.loads(self._ask(Kind.LLM, json.dumps(request, default=list).encode()))
        if isinstance(reply, str):
            raise ValueError(reply)
        return list(reply)

    def exchange(self, message: bytes) -> bytes:
        return self._ask(Kind.PEER, message)

    def start_clock(self) -> None:
        self._ask(Kind.START_CLOCK, b"")

    def hand_in(self, value: object) -> None:
        if os.getpid() == self._process:
            self._link.put(Kind.VALUE, json.dumps(value, default=_as_list).encode())
            self._link.flush()

    def _ask(self, kind: Kind, payload: bytes) -> bytes:
        if os.getpid() != self._process:
            raise RuntimeError("Only the first process can call the model. Use llm_batch.")
        with self._lock:
            self._link.put(kind, payload)
            return self._link.receive()[1]


def _run_python(job: dict[str, Any]) -> None:
    host = _Host()
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    namespace = vars(module)
    namespace.update({name: getattr(host, name) for name in job["globals"]})
    sys.argv = [_SOURCE_NAME]
    sys.path.insert(0, str(Path.cwd()))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    random.seed(0)
    source = job["source"]
    linecache.cache[_SOURCE_NAME] = (len(source), None, source.splitlines(True), _SOURCE_NAME)
    exec(compile(source, _SOURCE_NAME, "exec"), namespace)
    if job["function"] in namespace:
        value = namespace[job["function"]](*job["arguments"])
        if isinstance(value, types.CoroutineType):
            import asyncio

            value = asyncio.run(value)
        host.hand_in(value)


def _as_list(value: Any) -> Any:
    if isinstance(value, set | frozenset | range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"The result holds a {type(value).__name__}, which is not JSON")


def _print_traceback(error: BaseException) -> None:
    """Print the job's own frames only: the others would tell where things are installed."""
    report = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = report
    while part is not None:
        part.stack[:] = [
            entry
            for entry in part.stack
            if not entry.filename.startswith(("/", "<frozen"))
            or entry.filename.startswith(os.environ.get("HOME", "~"))
        ]
        part = part.__cause__ or part.__context__
    print("".join(report.format()), end="", file=sys.stderr)
