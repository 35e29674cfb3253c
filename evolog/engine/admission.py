"""The decisions that a proposal leads to: it joins the archive, or its rejection is recorded."""

from collections.abc import Iterator

from evolog.engine.method import Desk, Proposal
from evolog.events import decisions as d
from evolog.runtime.candidates import blast_radius, candidate_id
from evolog.text import clip


def admission(desk: Desk, proposal: Proposal) -> Iterator[d.Decision]:
    """Each must be applied to the archive before the next is drawn."""
    entries, design, rejection = desk.archive.entries, proposal.design, proposal.rejection
    origin = d.Origin(
        number=desk.number,
        generation=desk.generation,
        parent_id=proposal.parent_id,
        shown=tuple(proposal.shown),
        calls=tuple(draw.key for draw in desk.proposer.draws),
    )
    name = candidate_id(design.candidate) if design else ""
    if rejection is None and name in entries:
        rejection = ("duplicate", f"the same as {name} ({entries[name].name})")
    if rejection or design is None:
        reason, detail = rejection or ("empty", "nothing was proposed")
        yield d.ProposalRejected(
            origin=origin, reason=reason, detail=clip(detail, 2000), design=design
        )
    else:
        parent = entries.get(proposal.parent_id or "")
        yield d.CandidateProposed(
            candidate_id=name,
            design=design,
            origin=origin,
            blast_radius=blast_radius(parent.candidate, design.candidate) if parent else "L1_SLOW",
            notes=tuple(proposal.notes),
            focus=proposal.focus,
        )
        for depth in proposal.rolled_back:
            yield d.LayerRolledBack(candidate_id=name, depth=depth)
    if proposal.probes and name in entries:
        yield d.CandidateProbed(candidate_id=name, probes=tuple(proposal.probes))
