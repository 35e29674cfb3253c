"""The state file of the continual protocol: what members remember, and which tasks they met."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from evolog.api.run import PathLike
from evolog.canonical import canonical_json
from evolog.errors import BadInput
from evolog.events.candidates import Candidate, Memories
from evolog.events.tasks import Task
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.report.artifacts import write_file
from evolog.runtime.candidates import candidate_id
from evolog.trust import is_trusted


def open_state(
    candidate: Candidate, continual: bool, state: PathLike | None, state_out: PathLike | None
) -> Memories | None:
    """The memories to start from, or None under the standard protocol."""
    if not continual:
        if state or state_out:
            raise BadInput("--state and --state-out belong to --protocol continual.")
        return None
    if not state_out or not Path(state_out).parent.is_dir():
        raise BadInput("--protocol continual needs --state-out: a file, in a folder that exists.")
    if state is None:
        return Memories(candidate_id=candidate_id(candidate))
    try:
        memories = Memories.model_validate_json(Path(state).read_bytes())
    except (OSError, ValidationError):
        raise BadInput(f"{state} is not a state file. Give one that --state-out wrote.") from None
    if memories.candidate_id != candidate_id(candidate):
        raise BadInput(f"{state} belongs to the bundle {memories.candidate_id}. Leave out --state.")
    return memories


def refuse_repeats(memories: Memories, tasks: Sequence[Task]) -> None:
    met = set(memories.met)
    for task in tasks:
        if task.fingerprints[0] in met:
            raise BadInput(f"The task {task.id} has been met before, so notes may give it away.")
        met.add(task.fingerprints[0])


def save_state(
    path: PathLike, before: Memories, notes: dict[str, str], tasks: Sequence[Task]
) -> None:
    met = (*before.met, *(task.fingerprints[0] for task in tasks))
    after = before.model_copy(update={"notes": notes, "met": met})
    write_file(Path(path), canonical_json(after, indent=True))


def save_state_of(setup: Setup) -> None:
    before, path = setup.started.memories, setup.latest.state_path
    if before and path and (notes := Archive.of(setup.log).memories) is not None:
        if not is_trusted(path):  # Someone else's log must not choose a file to replace.
            path = str(setup.log.path.with_name("state.json"))
            logging.getLogger("evolog").warning(f"The members' notes are in {path}.")
        save_state(path, before, notes, list(setup.tasks.values()))
