"""The user's agent against a run's record. The scores of one run all come from one agent."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from evolog.canonical import digest
from evolog.errors import BadInput, Paused
from evolog.events.decisions import CandidateProposed
from evolog.events.effects import EpisodeFinished
from evolog.events.lifecycle import AgentSource, ConditionsSet
from evolog.log.reader import Log
from evolog.projections.calls import calls_of
from evolog.projections.setup import Setup
from evolog.user_code import imported_files, imports_hash

# A command's other files may be ones that it writes.
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")


def scripts_hash(source: AgentSource) -> str | None:
    """Of the agent's file, or of the scripts that its command names."""
    text = "".join(path.read_bytes().hex() for path in _scripts(source))
    return digest(text) if text else None


def scripts_imports_hash(source: AgentSource) -> str:
    return imports_hash(_scripts(source))


def require_same_agent(log: Log, source: AgentSource) -> None:
    """It may have moved, and may change freely until it has been scored."""
    current = scored = None
    for event in log.events(ConditionsSet, EpisodeFinished):
        if isinstance(event, ConditionsSet):
            current = event.agent
        elif isinstance(event, EpisodeFinished) and "agent" in (event.abilities or ()):
            scored = current
    if scored is None:
        return
    hashes = [(scored.source_hash, source.source_hash), (scored.imports_hash, source.imports_hash)]
    if any(was and now and was != now for was, now in hashes) or _names(scored) != _names(source):
        was = scored.function or shlex.join(scored.command) or "a function given in Python"
        raise BadInput(
            f"The agent has changed since it was scored as {was}. Restore it, or resume "
            f"`evolog fork {log.path.parent} --out NEW --remeasure`, which measures the "
            "candidates again and reuses the replies that match."
        )


def edit_guard(source: AgentSource) -> Callable[[], None]:
    """A check that the agent is as it was, which is quick enough for each start of a process."""
    own = list(_scripts(source))
    contents = {path: path.read_bytes() for path in (*own, *imported_files(own))}

    def require_unedited() -> None:
        for path, content in contents.items():
            if not path.is_file() or path.read_bytes() != content:
                raise Paused("agent", f"{path} has changed during the run. Restore it.")

    return require_unedited


def called_on(log: Log) -> list[str]:
    """The tasks on which the agent, run by itself, has called the model."""
    starts = (e for e in log.events(CandidateProposed) if e.origin is None)
    plain = {e.candidate_id for e in starts if "ask(" not in e.design.candidate.program}
    episodes = (e for e in log.events(EpisodeFinished) if "agent" in (e.abilities or ()))
    keys = {e.task_id: e.calls for e in episodes if e.calls and e.candidate_id in plain}
    ids = [task for task in keys if not all(c.is_embedding for c in calls_of(log, keys[task]))]
    tasks = Setup.of(log).tasks if ids else {}
    return [tasks[task].text for task in ids]


def _scripts(source: AgentSource) -> Iterator[Path]:
    names = [word for word in source.command if word.endswith(_SCRIPTS)]
    for name in [source.function.rpartition(":")[0]] if source.function else names:
        if os.path.isfile(path := Path(source.folder, name)):  # noqa: PTH113, as it never raises
            yield path


def _names(source: AgentSource) -> list[str]:
    """What picks the agent out, wherever its files are."""
    function = (source.function or "").rpartition(":")[2]
    return [function, *(Path(word).name for word in source.command)]
