"""JSON Schemas, generated from the models."""

from pathlib import Path

from evolog.canonical import canonical_json
from evolog.events import EVENT_TYPES
from evolog.events.base import Frozen
from evolog.events.candidates import Bundle
from evolog.projections.calls import Call
from evolog.projections.episodes import Transcript
from evolog.projections.index import Convergence, Index
from evolog.projections.oracle import TaskBests
from evolog.projections.stack import Stack
from evolog.queries.cost import Cost
from evolog.queries.dossier import Dossier
from evolog.queries.record import Manifest, Proposal, State
from evolog.queries.summary import Summary
from evolog.report.artifacts import write_file

DOCUMENTS: dict[str, tuple[str, type[Frozen]]] = {
    "best.json": ("bundle", Bundle),
    "summary.json": ("summary", Summary),
    "archive/index.json": ("index", Index),
    "convergence.json": ("convergence", Convergence),
    "manifest.json": ("manifest", Manifest),
    "state.json": ("state", State),
    "oracle.json": ("oracle", TaskBests),
    "cost.json": ("cost", Cost),
    "proposals.jsonl": ("proposal", Proposal),
    "calls.jsonl": ("call", Call),
    "archive/*/candidate.json": ("candidate", Dossier),
    "archive/*/stack.json": ("stack", Stack),
    "archive/*/traces.jsonl": ("trace", Transcript),
}
"""The schema's name and the model for each file of an export, or for each line of it."""

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, bytes]:
    """The content of each file, by its path."""
    models = dict(DOCUMENTS.values()) | {f"events/{n}": kind for n, kind in EVENT_TYPES.items()}
    return {
        f"{name}.schema.json": canonical_json(_DIALECT | model.model_json_schema(), indent=True)
        for name, model in models.items()
    }


def write_schemas(folder: Path) -> None:
    for stale in (*folder.glob("*.schema.json"), *folder.glob("events/*.schema.json")):
        stale.unlink()
    for name, content in schemas().items():
        write_file(folder / name, content)
