"""Podman and Docker, through their command lines. Whatever an engine fails to do is `Paused`."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import subprocess
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

from evolog.errors import BadInput, Paused
from evolog.installation import home
from evolog.text import clip

_CORES_FIELD = {"podman": "{{.Host.CPUs}}", "docker": "{{.NCPU}}"}
_TIMEOUT_S = 300
_PULL_TIMEOUT_S = 3600


@dataclass(frozen=True)
class Engine:
    name: str
    """Its command: `podman` or `docker`."""

    @contextlib.asynccontextmanager
    async def spawn(
        self, *arguments: str, **streams: Any
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """One of the engine's commands, which is killed if it outlasts the context."""
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, **streams}
        try:
            # A session of its own is out of reach of a Ctrl-C that is meant for evolog.
            # Podman leaves a file in its working directory when a container runs out of memory.
            process = await asyncio.create_subprocess_exec(
                self.name, *arguments, cwd=home(), start_new_session=True, **streams
            )
        except OSError as error:
            raise self.fault(arguments[0], str(error)) from error
        try:
            yield process
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                with contextlib.suppress(TimeoutError):  # Its children may hold the pipes.
                    await asyncio.wait_for(process.communicate(), 1)

    async def call(
        self, *arguments: str, timeout_s: float = _TIMEOUT_S, into: IO[bytes] | None = None
    ) -> str:
        """What a command prints, unless that goes `into` a file."""
        async with self.spawn(*arguments, stdout=into or PIPE) as process:
            try:
                output, errors = await asyncio.wait_for(process.communicate(), timeout_s)
            except TimeoutError:
                raise self.fault(arguments[0], f"no result after {timeout_s:g} s") from None
        if process.returncode:
            raise self.fault(arguments[0], errors.decode(errors="replace"))
        return (output or b"").decode(errors="replace")

    def fault(self, command: str, cause: str) -> Paused:
        cause = clip(cause.strip().rstrip("."), 1500)
        return Paused(
            "sandbox", f"`{self.name} {command}` failed: {cause}. Fix this and try again."
        )

    async def inspect(self, kind: str, name: str) -> dict[str, Any]:
        return dict(json.loads(await self.call(kind, "inspect", name))[0])

    async def cores(self) -> int:
        """Of the machine that runs the containers, which on macOS is a virtual one."""
        return int(await self.call("info", "--format", _CORES_FIELD[self.name]))

    async def has_image(self, image: str) -> bool:
        with contextlib.suppress(Paused):
            return bool(await self.inspect("image", image))
        return False

    async def pull(self, image: str) -> None:
        registry, slash, _ = image.partition("/")
        if registry == "localhost":
            raise self.fault("image inspect", f"there is no image {image}")
        # Podman does not assume Docker Hub.
        qualified = image if slash and set(registry) & {".", ":"} else f"docker.io/{image}"
        await self.call("pull", qualified, timeout_s=_PULL_TIMEOUT_S)

    async def build(self, image: str, context: Path, timeout_s: float, *, network: bool) -> None:
        options = ["--force-rm", *self._limits(), *([] if network else ["--network=none"])]
        await self.call("build", *options, "--tag", image, str(context), timeout_s=timeout_s)

    async def remove(self, *containers: str) -> None:
        at_once = ["--time=0", "--ignore"] if self.name == "podman" else []
        await self.call("rm", "--force", "--volumes", *at_once, *containers)

    def run_options(self, *, memory_mb: int, processes: int, network: bool) -> list[str]:
        """What every container is started with. None has a mount or a variable of the host's."""
        return [
            "--pull=never",
            "--log-driver=none",
            "--hostname=sandbox",
            f"--memory={memory_mb}m",
            f"--memory-swap={memory_mb}m",
            f"--pids-limit={processes}",
            *self._limits(),
            *([] if network else ["--network=none"]),
            *(["--http-proxy=false"] if self.name == "podman" else []),
        ]

    def _limits(self) -> list[str]:
        """As root, Podman asks for limits higher than its own, which a nested machine refuses."""
        if self.name != "podman" or os.geteuid():
            return []
        options = []
        for name, kind, wanted in (
            ("nofile", resource.RLIMIT_NOFILE, 1 << 20),
            ("nproc", resource.RLIMIT_NPROC, 1 << 14),
        ):
            hard = resource.getrlimit(kind)[1]
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            options.append(f"--ulimit={name}={limit}:{limit}")
        return options


def find_engine() -> Engine:
    """The first engine that answers. Raises `BadInput` if none does."""
    causes = []
    for name in filter(shutil.which, _CORES_FIELD):
        try:
            subprocess.run([name, "ps", "--quiet"], capture_output=True, check=True, timeout=60)
            return Engine(name)
        except subprocess.SubprocessError as error:
            said = (getattr(error, "stderr", None) or b"no answer").decode(errors="replace")
            causes.append(f"{name}: {clip(said.strip(), 300)}")
    raise BadInput(
        f"No container engine works here ({'; '.join(causes) or 'none is installed'}). "
        "Install and start Podman or Docker."
    )
