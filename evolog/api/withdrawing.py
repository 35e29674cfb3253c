"""Taking a candidate out of a run."""

from contextlib import closing

from evolog.api.run import PathLike, Run
from evolog.errors import BadInput
from evolog.events import decisions as d
from evolog.events.lifecycle import (
    RunPaused,
)
from evolog.log.lock import locked
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.projections.archive import Archive
from evolog.report.artifacts import write_artifacts


def rollback(run: PathLike, candidate: str, reason: str = "") -> list[str]:
    """Withdraw a candidate and its descendants, and return their ids.

    If the winner is among them, the run is paused until `resume` selects and tests another.
    """
    folder = Run(run).folder
    with locked(folder):
        with Log(folder) as log:
            archive = Archive.of(log)
        entry, before, finished = archive.find(candidate), archive.active, archive.finished
        if entry.withdrawal:
            raise BadInput(f"{entry.id} has already been withdrawn.")
        withdrawal = d.CandidateWithdrawn(candidate_id=entry.id, reason=reason)
        archive.apply(withdrawal)
        if not any(other.is_start for other in archive.active):
            raise BadInput(
                f"{entry.id} is the last starting candidate. Withdraw a descendant of it."
            )
        with closing(LogWriter(log.path)) as writer:
            writer.append(withdrawal)
            if finished and not archive.finished:
                writer.append(RunPaused(reason="rollback", message="Its selection was withdrawn."))
        with Log(folder) as log:
            write_artifacts(log, folder)
    return [other.id for other in before if other.withdrawal]
