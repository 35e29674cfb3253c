"""Writing one candidate of a run as a Python file, a messages template or a bundle."""

import json
from pathlib import Path
from typing import Literal

from evolog.canonical import canonical_json
from evolog.errors import BadInput, ProgramFailed
from evolog.events.base import Frozen
from evolog.events.candidates import Bundle
from evolog.log.format import LOG_NAME
from evolog.projections.archive import Archive, Entry
from evolog.projections.bundle import bundle_of
from evolog.projections.setup import Setup
from evolog.report.artifacts import ARTIFACTS, write_file

Form = Literal["python", "messages", "bundle"]


class Shipped(Frozen):
    candidate_id: str
    files: list[str]
    packages: list[str]
    """What a Python file needs installed."""
    untested: bool


def ship(setup: Setup, archive: Archive, entry: Entry, form: Form, path: Path) -> Shipped:
    folder = setup.log.path.parent
    own = [folder / name for name in (*ARTIFACTS, LOG_NAME)] + [setup.log.path]
    if path.is_dir() or path.resolve() in map(Path.resolve, own):
        raise BadInput(f"{path} is a folder, or one of the run's own files. Give another name.")
    if form == "python" and path.is_file() and b"evolog found" not in path.read_bytes()[:50]:
        raise BadInput(f"{path} is in the way, and is not an earlier export. Give another name.")
    stored = canonical_json(bundle_of(setup, archive, entry), indent=True)
    # Read back, its keys are in the order that a loaded bundle sends them in.
    bundle, contents, packages = Bundle.model_validate_json(stored), {path: stored}, list[str]()
    try:
        quirks = (setup.quirks.get(model.name, ()) for model in bundle.models.solvers)
        if form != "bundle" and any("no_chat" in own for own in quirks):
            raise BadInput("its model has only the Responses API")
        if form == "python":
            from evolog.report.standalone.python_file import python_file

            chats = any(task.turns or task.images for task in setup.tasks.values())
            source, packages, examples = python_file(bundle, path.stem, setup.quirks, chats=chats)
            contents = {path: source.encode()}
            if examples:
                contents[path.with_suffix(".examples.json")] = examples.encode()
        elif form == "messages":
            from evolog.report.standalone.messages import messages_template

            body = messages_template(bundle, setup.quirks)
            contents = {path: f"{json.dumps(body, ensure_ascii=False, indent=2)}\n".encode()}
    except (BadInput, ProgramFailed) as cause:
        what = "a Python file" if form == "python" else "a messages template"
        instead = "Run" if form == "python" else "Try --python, or run"
        raise BadInput(
            f"Candidate {entry.id[:8]} cannot be {what}: {cause}. "
            f"{instead} its bundle with `evolog serve`."
        ) from None
    return Shipped(
        candidate_id=entry.id,
        files=[str(write_file(*pair)) for pair in contents.items()],
        packages=packages,
        untested=bool(bundle.untested),
    )
