"""One candidate in full: what it is, how it stands, and what it really does."""

from typing import Self

from evolog.events.candidates import Candidate
from evolog.events.decisions import CandidateWithdrawn, Verdict
from evolog.projections.archive import Archive, Entry
from evolog.projections.episodes import Episodes, abilities_used
from evolog.projections.fate import Fate
from evolog.queries.copying import Copied
from evolog.queries.listing import Checked


class Dossier(Checked):
    rationale: str
    source: str
    """As in `best.py`."""
    candidate: Candidate
    children: tuple[str, ...]
    verdict: Verdict | None
    withdrawal: CandidateWithdrawn | None
    observed: int
    """Its validation episodes and probes."""
    abilities: dict[str, int]
    """In how many of those it used each ability other than `ask`."""

    @classmethod
    def assemble(
        cls,
        archive: Archive,
        entry: Entry,
        episodes: Episodes,
        copied: tuple[Copied, ...],
        **more: object,
    ) -> Self:
        """`more` holds the source, and the fields that a subclass adds."""
        observed = episodes.within(entry, "validation", "probe")
        return cls.checked(
            entry,
            copied,
            rationale=entry.proposed.design.rationale,
            candidate=entry.candidate,
            children=tuple(e.id for e in archive.entries.values() if e.parent_id == entry.id),
            verdict=entry.verdict,
            withdrawal=entry.withdrawal,
            observed=len(observed),
            abilities=abilities_used(observed),
            **more,
        )


class Portrait(Dossier):
    """The dossier as `show` gives it."""

    fate: Fate
