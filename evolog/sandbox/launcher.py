"""Starting confined processes on this machine. What comes back is a plain byte stream."""

import asyncio
import contextlib
import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from evolog.errors import BadInput

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

JOB_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MPLBACKEND": "Agg",
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
}
"""What every job finds in its environment, wherever it runs."""

# The jail is imported as a package of its own, so that nothing else of evolog is loaded there.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); from jail.parent import main; "
    "del sys.path[0]; main(int(sys.argv[2]), sys.argv[3])"
)


def require_confinement() -> None:
    """Raise `BadInput`, saying how to get confinement, unless this machine offers it."""
    if cause := unsupported_reason():
        raise BadInput(f"Model-written code cannot be confined here, so it is not run: {cause}")


def unsupported_reason() -> str | None:
    """Why this machine cannot confine a process without a container, if it cannot."""
    elsewhere = "Run evolog on Linux 5.13 or later; WSL 2 or a virtual machine will do."
    if sys.platform != "linux":
        return f"this is not Linux. {elsewhere}"
    from evolog.sandbox.jail import landlock, linux

    if linux.MACHINE not in linux.MACHINES or sys.maxsize < 2**32:
        return f"it takes a 64-bit Python on {' or '.join(linux.MACHINES)}. {elsewhere}"
    if not landlock.version():
        return (
            f"the kernel offers no Landlock. {elsewhere} On such a kernel, add landlock to the "
            "lsm= boot option; in a container, use Docker 23 or later."
        )
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if yama.exists() and int(yama.read_text()) > (2 if os.geteuid() == 0 else 1):
        return "processes may not trace their children. Set kernel.yama.ptrace_scope to 1."
    for folder in landlock.readable_paths():
        if Path.cwd().is_relative_to(folder):
            return f"it could read your files, as they are under {folder}. Work in another folder."
    return None


class Launcher:
    """Keeps one warm parent process, and has it fork a supervisor for each stream."""

    def __init__(self) -> None:
        self._parent: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None

    def room(self, streams: int) -> contextlib.nullcontext[None]:
        """A process that waits costs little, so there is always room."""
        return contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def connect(self, jobs: object) -> AsyncIterator[Stream]:
        """A stream to a new supervisor. Leaving this ends the supervisor and its job."""
        if self._parent and self._parent.poll() is not None:
            await self.close()
        control = self._control or self._start()
        near, far = socket.socketpair()
        with far, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(near)
            socket.send_fds(control, [b"."], [far.fileno()])
            reader, writer = await asyncio.open_connection(sock=near, limit=1 << 20)
            on_failure.pop_all()
        try:
            yield reader, writer
        finally:
            writer.transport.abort()

    async def close(self) -> None:
        parent, control = self._parent, self._control
        self._parent = self._control = None
        if parent and control:
            control.close()
            await asyncio.to_thread(parent.wait)

    def _start(self) -> socket.socket:
        require_confinement()
        control, far = socket.socketpair()
        arguments = [str(Path(__file__).parent), str(far.fileno()), tempfile.gettempdir()]
        with far:
            self._parent = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, *arguments],
                env=_environment(),
                cwd="/",
                pass_fds=[far.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Out of reach of a Ctrl-C that is meant for evolog.
            )
        self._control = control
        return control


def _environment() -> dict[str, str]:
    """All that a job finds in its environment, but for HOME and TMPDIR."""
    from evolog.sandbox.jail.landlock import package_folders

    environment = {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        # Fixed, or a job could plant modules under its HOME for the next job to import.
        "PYTHONUSERBASE": site.getuserbase(),
        **JOB_ENVIRONMENT,
    }
    if "LD_LIBRARY_PATH" in os.environ:  # Some builds of Python cannot start without it.
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    if folders := package_folders(os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    return environment
