"""How long a search should go without a gain before it gives up."""

from evolog.engine.fit import STEP
from evolog.projections.archive import Archive, Entry

_FOR_DOUBT = 4


def patience(archive: Archive, published: int, span: float) -> int:
    """The published number assumes that each proposal is scored in full.

    One that the race dropped early costs a fraction of that, and says as little.
    """
    assert archive.split
    since = archive.generation - published
    in_doubt = any(
        _may_have_gained(entry, len(archive.split.validation), span)
        for entry in archive.active
        if entry.proposed.origin and entry.proposed.origin.generation > since
    )
    return published * _FOR_DOUBT if in_doubt else published


def _may_have_gained(entry: Entry, tasks: int, span: float) -> bool:
    verdict = entry.verdict
    if not verdict or entry.episodes >= tasks or entry.is_broken:
        return False
    if verdict.gap is None or verdict.gap_error is None:  # It leads.
        return True
    return verdict.gap + 2 * verdict.gap_error > STEP * span
