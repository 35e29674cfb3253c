"""The byte-stable artifacts of a run, and its page. Each is replaced whole or not at all."""

from difflib import unified_diff
from pathlib import Path

from evolog.canonical import canonical_json
from evolog.errors import EvologError
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.bundle import bundle_of
from evolog.projections.index import ArchiveIndex, Convergence
from evolog.projections.setup import Setup
from evolog.projections.source import readable
from evolog.queries.summary import summarise
from evolog.report.page.content import run_content
from evolog.report.page.document import document

REPORTS = ("summary.json", "archive/index.json", "convergence.json")
ARTIFACTS = ("best.json", "best.py", *REPORTS)
PAGE = "report.html"  # It shows spend and event numbers, so it is not byte-stable.


def write_artifacts(log: Log, folder: Path) -> list[Path]:
    setup, archive = Setup.of(log), Archive.of(log)
    documents = {
        "archive/index.json": ArchiveIndex.of(archive),
        "convergence.json": Convergence.of(archive),
        "summary.json": summarise(setup, archive),
    }
    written = write_bundle(setup, archive, folder)
    for name, content in documents.items():
        written.append(write_file(folder / name, canonical_json(content, indent=True)))
    return [*written, write_file(folder / PAGE, document(run_content(log)))]


def write_bundle(setup: Setup, archive: Archive, folder: Path) -> list[Path]:
    """The winner, or while there is none, the best so far."""
    if archive.best is None:
        return []
    bundle = bundle_of(setup, archive, archive.best)
    # The user's own prompts, each ready to paste. In a search of one prompt it is the result.
    prompts = bundle.candidate.prompts
    originals = (
        {f"prompts/{name}": (name, text) for name, text in bundle.agent.prompts.items()}
        if bundle.agent
        else {}
    )
    if setup.started.searches_prompt:
        originals = {"best.prompt": ("system", setup.started.starts[0].candidate.prompts["system"])}
    files = {}
    for stem, (name, original) in originals.items():
        files[f"{stem}.txt"] = text = prompts.get(name, original)
        lines = unified_diff(original.splitlines(), text.splitlines(), name, name, lineterm="")
        files[f"{stem}.diff"] = "".join(f"{line}\n" for line in lines)
    return [
        *(write_file(folder / name, text.encode()) for name, text in files.items()),
        write_file(folder / "best.json", canonical_json(bundle, indent=True)),
        write_file(folder / "best.py", readable(bundle.candidate).encode()),
    ]


def write_file(path: Path, content: bytes) -> Path:
    draft = path.with_name(f".{path.name}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        return draft.replace(path)
    except OSError as error:
        raise EvologError(
            f"{path} cannot be written: {error.strerror}. Free some space, or use another folder."
        ) from error
