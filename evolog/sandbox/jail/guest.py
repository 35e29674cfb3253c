"""A job container's first process, which joins the standard streams to one supervisor at a time.

The container stands in for Landlock, and all else is as on the host. When its input ends, as when
evolog is killed, or when a job leaves anything behind, this process ends and takes the container
with it.
"""

import contextlib
import os
import shutil
import socket
import threading
from pathlib import Path
from typing import NoReturn

from . import linux, parent, seccomp, supervisor
from .runner import Policy
from .wire import Kind, Link

_CHUNK = 1 << 20


def main(scratch: str) -> NoReturn:
    # The job is the same user, and no Landlock keeps it out of these processes' /proc.
    linux.set_traceable(False)
    near, far = socket.socketpair()
    if os.fork() == 0:
        try:
            near.close()
            _fork_supervisors(far, Path(scratch))
        finally:
            os._exit(1)
    far.close()
    threading.Thread(target=_pass_in, args=(near,)).start()
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as output:
        while chunk := near.recv(_CHUNK):
            output.write(chunk)
            output.flush()
    os._exit(1)


def _pass_in(near: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, _CHUNK):
            near.sendall(chunk)
        os._exit(0)


def _fork_supervisors(stream: socket.socket, scratch: Path) -> None:
    """This process never reads the stream, so no job inherits anything of another."""
    parent.warm_up()
    policy = Policy(None, seccomp.compile_filter(None))
    while True:
        if os.fork() == 0:
            supervisor.serve(stream, scratch, policy)
            os._exit(0)
        _, failed = os.wait()
        shutil.rmtree(scratch, ignore_errors=True)  # As a mount, the folder itself stays.
        if failed or any(any(folder.iterdir()) for folder in _writable_mounts()):
            return
        Link(stream).put(Kind.END, b"")


def _writable_mounts() -> list[Path]:
    """The scratch folder, message queues and the image's volumes. The rest are root's."""
    mounts = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
    return [
        Path(place)
        for _, place, _, options, *_ in mounts
        if options.startswith("rw")
        and place not in ("/dev", "/dev/pts")
        and Path(place).parts[1:2] not in (("proc",), ("sys",))
        and not (Path(place).is_file() or Path(place).is_char_device())
    ]
