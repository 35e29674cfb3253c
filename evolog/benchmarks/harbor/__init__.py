"""Terminal-Bench and SWE-bench Verified, as Harbor's task folders.

A task that needs more than one plain Linux container is left out with a warning, and never run
without what it asks for. Nothing is read from a task's solution, or from the user's environment.
"""

import logging
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from evolog.benchmarks.common.attachments import attach
from evolog.benchmarks.common.folders import data_folder, folders_with, problem, read_text
from evolog.benchmarks.harbor.grader import HarborTask, Phase, Tree
from evolog.errors import BadInput, describe
from evolog.events.tasks import GraderSpec, Suite, Task
from evolog.sandbox.engines import find_engine
from evolog.tasks.suites import Benchmark, SuiteOptions, TaskSet

_DESCRIPTIONS = {
    "terminal-bench": (
        "Carry out a task in a Linux container, by a bash script or step by step in a terminal. "
        "Hidden tests then check the files that are left."
    ),
    "swe-bench-verified": (
        "Resolve an issue by editing the Python repository in a Linux container, by a bash script "
        "or step by step in a terminal. The repository's hidden tests must then pass."
    ),
}
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+", re.IGNORECASE)
_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_PUBLIC_METADATA = ("category", "difficulty")

# The older fields give sizes such as "2G", in powers of two.
_Size = Annotated[ByteSize, BeforeValidator(lambda size: f"{size}iB"), Field(ge=1 << 20)]


class _Unsupported(Exception):
    """What a task needs that evolog does not offer."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)

    env: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default_factory=dict)
    network_mode: str | None = None


class _Phase(_Section):
    timeout_sec: float | None = Field(None, gt=0)
    user: str | None = None


class _Environment(_Section):
    docker_image: str | None = Field(None, pattern=r"^\w\S*$")
    build_timeout_sec: float = Field(600, gt=0)
    cpus: float = Field(1, gt=0)
    memory_mb: int = Field(2048, gt=0)
    storage_mb: int = Field(10240, gt=0)
    memory: _Size | None = None
    storage: _Size | None = None
    workdir: str | None = None
    allow_internet: bool = True
    os: str = "linux"


class _Config(_Section):
    """The part of task.toml that evolog uses."""

    task: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: _Phase = _Phase.model_validate({})
    verifier: _Phase = _Phase.model_validate({})
    environment: _Environment = _Environment.model_validate({})


def _load(suite: str, options: SuiteOptions, seed: int) -> TaskSet:
    root = data_folder(options, suite, "its Harbor task folders")
    tasks: dict[str, Task] = {}
    left_out = []
    for folder in _task_folders(root):
        try:
            task = _task(suite, folder)
        except _Unsupported as need:
            left_out.append(f"{folder.name} needs {need}")
            continue
        if tasks.setdefault(task.id, task) is not task:
            raise BadInput(f"{root} holds two tasks named {task.id}. Keep one of them.")
    if not tasks:
        cause = "; ".join(left_out[:3]) or "no folder holds task.toml and instruction.md"
        raise BadInput(f"{root} has no task that evolog can run: {cause}. Name other Harbor tasks.")
    for cause in left_out:
        logging.getLogger("evolog").warning("Leaving out a task: %s.", cause)
    if not options.offline:
        find_engine()
    grader, description = GraderSpec(name="harbor"), _DESCRIPTIONS[suite]
    return TaskSet(
        Suite(name=suite, description=description, grader=grader, problems=True),
        [tasks[name] for name in sorted(tasks)],
    )


def _task_folders(root: Path) -> list[Path]:
    return list(folders_with(["task.toml", "instruction.md"], root, depth=3))


def _folders_of(suite: str, root: Path) -> list[Path]:
    """Any tasks but SWE-bench's count as Terminal-Bench's, from which the layout comes."""
    folders = _task_folders(root)
    configs = (folder / "tests" / "config.json" for folder in folders)
    swe = all(path.is_file() and "FAIL_TO_PASS" in read_text(path) for path in configs)
    return folders if swe == (suite == "swe-bench-verified") else []


def _task(suite: str, folder: Path) -> Task:
    try:
        config = _Config.model_validate(tomllib.loads(read_text(folder / "task.toml")))
    except ValueError as error:
        cause = describe(error) if isinstance(error, ValidationError) else error
        raise BadInput(f"{folder / 'task.toml'} cannot be used ({cause}). Correct it.") from None
    _require_plain(config, folder)
    prompt = _CANARY.sub("", read_text(folder / "instruction.md")).strip()
    if not prompt:
        raise BadInput(f"{folder / 'instruction.md'} is empty. Write the task there.")
    name = str(config.task.get("name", folder.name)).rpartition("/")[2]
    [task] = problem(f"{suite}:{name}", prompt, _reference(config, folder).model_dump())
    metadata = {k: str(config.metadata[k]) for k in _PUBLIC_METADATA if k in config.metadata}
    return task.model_copy(update={"metadata": metadata})


def _require_plain(config: _Config, folder: Path) -> None:
    environment, verifier = dict(config.environment), dict(config.verifier)
    modes = _network_modes(config)
    needs = {
        "Docker Compose": (folder / "environment" / "docker-compose.yaml").exists(),
        "several steps": dict(config).get("steps"),
        "an accelerator": environment.get("gpus") or environment.get("tpu"),
        "Windows": config.environment.os.lower() != "linux",
        "MCP servers": environment.get("mcp_servers"),
        "a health check": environment.get("healthcheck"),
        "a separate verifier": verifier.get("environment_mode") == "separate"
        or "environment" in verifier,
        "a network that is partly open": modes not in ({"public"}, {"no-network"}),
    }
    if needed := [name for name, asked in needs.items() if asked]:
        raise _Unsupported(" and ".join(needed))


def _network_modes(config: _Config) -> set[str]:
    environment = config.environment
    usual = environment.network_mode or ("public" if environment.allow_internet else "no-network")
    return {phase.network_mode or usual for phase in (config.agent, config.verifier)}


def _reference(config: _Config, folder: Path) -> HarborTask:
    environment, files = config.environment, folder / "environment"
    buildable = (files / "Dockerfile").is_file()
    if not (environment.docker_image or buildable):
        raise BadInput(f"{folder} has no image. Add environment/Dockerfile or a docker_image.")
    if not (folder / "tests" / "test.sh").is_file():
        raise BadInput(f"{folder} has no verifier. Add tests/test.sh.")
    # As in Harbor, a named image is used even where its Dockerfile is given.
    needs_files = files.is_dir() and not (environment.docker_image and buildable)
    return HarborTask(
        image=environment.docker_image,
        environment=_tree(files, folder) if needs_files else None,
        build_timeout_s=environment.build_timeout_sec,
        cpus=environment.cpus,
        memory_mb=environment.memory >> 20 if environment.memory else environment.memory_mb,
        storage_mb=environment.storage >> 20 if environment.storage else environment.storage_mb,
        network=_network_modes(config) == {"public"},
        workdir=environment.workdir,
        agent=_phase(config.agent, environment.env, timeout_s=1800),
        verifier=_phase(config.verifier, config.verifier.env, timeout_s=600),
        tests=_tree(folder / "tests", folder, script="test.sh"),
    )


def _phase(phase: _Phase, variables: dict[str, str], timeout_s: float) -> Phase:
    given = {}
    for name, value in variables.items():
        template = _FROM_HOST.fullmatch(value)
        if template and template[2] is None:
            raise _Unsupported(f"your variable {template[1]}")
        given[name] = template[2] if template else value
    return Phase(timeout_s=phase.timeout_sec or timeout_s, user=phase.user, variables=given)


def _tree(root: Path, task: Path, script: str = "") -> Tree:
    paths = {path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*"))}
    for path in (root, *paths.values()):
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(task)):
            raise _Unsupported(f"the link {path.relative_to(task)}, which is not to its own file")
    files = {name: path for name, path in paths.items() if path.is_file()}
    return Tree(
        files=attach(files),
        executable=[n for n, path in files.items() if n == script or path.stat().st_mode & 0o100],
        folders=[name for name, path in paths.items() if path.is_dir()],
    )


TERMINAL_BENCH, SWE_BENCH = (
    Benchmark(partial(_load, name), find_problems=partial(_folders_of, name))
    for name in _DESCRIPTIONS
)
