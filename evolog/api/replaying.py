"""Writing a run's artifacts from its log alone."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from evolog.api.driving import check_decisions
from evolog.api.folders import refuse_occupied
from evolog.api.run import PathLike
from evolog.concurrency import blocking
from evolog.errors import BadInput
from evolog.log.format import LOG_NAME
from evolog.log.reader import Log
from evolog.log.verify import verify
from evolog.projections.setup import Setup
from evolog.queries.summary import Summary
from evolog.report.artifacts import write_artifacts


@dataclass(frozen=True)
class Replayed:
    decisions_checked: bool
    """False if the log comes from a release whose search logic differs from this one's."""
    artifacts: list[Path]


async def areplay(run: PathLike, out: PathLike) -> Replayed:
    """Check a log and each decision in it, and write its artifacts. Needs no model or key."""
    with Log(Path(run)) as live, Log(Path(run), live.last_seq()) as log:
        verify(log)
        setup, folder = Setup.of(log), Path(out)
        if not (folder.is_dir() and folder.samefile(log.path.parent)):
            _refuse_overwriting(folder)
        if not setup.needs_fork:
            await check_decisions(setup)
        return Replayed(not setup.needs_fork, write_artifacts(log, folder))


replay = blocking(areplay)


def _refuse_overwriting(folder: Path) -> None:
    """The artifacts of an earlier replay may be replaced, but nothing else."""
    if folder.is_file() or (folder / LOG_NAME).exists():
        raise BadInput(f"{folder} is a file, or holds another run. Give another --out.")
    try:
        Summary.model_validate_json((folder / "summary.json").read_bytes())
    except (OSError, ValidationError):
        refuse_occupied(folder)
