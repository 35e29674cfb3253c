"""Why a proposal was made, and why it was kept or dropped."""

from dataclasses import dataclass, field
from typing import Literal, Self

from evolog.errors import BadInput
from evolog.events import decisions as d
from evolog.events.base import Frozen
from evolog.events.candidates import Design
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.calls import Call, calls_of
from evolog.projections.fate import Fate, fate, rule, runner_up
from evolog.projections.setup import Setup
from evolog.queries.comparison import Comparison, predecessor
from evolog.queries.copying import Copied, find_copies

Proposed = d.CandidateProposed | d.ProposalRejected

_REJECTIONS: dict[d.Rejection, str] = {
    "invalid": "Rejected unscored, because it is not a valid candidate",
    "duplicate": "Rejected unscored, because the archive already holds it",
    "empty": "Rejected unscored, because it changes nothing",
    "gate": "Rejected at the gate, before the race",
}


class Shown(Frozen):
    id: str
    name: str
    score: float | None
    """As it stood when the proposer saw it."""


class RaceStep(Frozen):
    """A racing step that changed the candidate's state or gave it more episodes."""

    event: int
    episodes: int
    score: float
    verdict: d.Verdict


class Why(Frozen):
    id: str | None
    """A rejected proposal has none."""
    state: str
    fate: Fate | Literal["rejected"]
    rule: str
    design: Design | None
    origin: d.Origin | None
    """A starting candidate has none."""
    shown: list[Shown]
    notes: tuple[str, ...] = ()
    """What was dropped from the proposal."""
    probes: tuple[d.Probe, ...] = ()
    rulings: list[RaceStep]
    evidence: Comparison | None = None
    """Against the rival that it trails, or for the leader, against its parent or the baseline."""
    contest: Comparison | None = None
    """Against the best candidate, or for that one, the runner-up, unless `evidence` is."""
    copied: tuple[Copied, ...]
    calls: tuple[Call, ...] | None = None
    """The proposer's, if they were asked for."""

    @classmethod
    def of(cls, setup: Setup, archive: Archive, proposed: Proposed, *, calls: bool) -> Self:
        origin, design = proposed.origin, proposed.design
        race = _Race() if archive.regrading else _Race.of(setup.log, proposed)
        common = {
            "design": design,
            "origin": origin,
            "shown": [
                Shown(id=name, name=archive.entries[name].name, score=race.seen.get(name))
                for name in (origin.shown if origin else ())
            ],
            "rulings": race.rulings,
            "copied": find_copies(setup, archive, [design.candidate])[0] if design else (),
            "calls": calls_of(setup.log, origin.calls if origin else ()) if calls else None,
        }
        if isinstance(proposed, d.ProposalRejected):
            reason = f"{_REJECTIONS[proposed.reason]}: {proposed.detail}"
            return cls(id=None, state="rejected", fate="rejected", rule=reason, **common)
        entry = archive.entries[proposed.candidate_id]
        rival_id = entry.verdict and entry.verdict.rival_id
        rival = archive.entries[rival_id] if rival_id else predecessor(archive, entry)
        closest = runner_up(archive) if entry is archive.best else archive.best
        if closest is rival or not entry.standing:
            closest = None
        return cls(
            id=entry.id,
            state=entry.state,
            fate=fate(archive, entry),
            rule=rule(setup, archive, entry),
            notes=proposed.notes,
            probes=tuple(entry.probes),
            evidence=rival and Comparison.of(setup, archive, rival, entry),
            contest=closest and Comparison.of(setup, archive, closest, entry),
            **common,
        )


def proposal_number(archive: Archive, number: int) -> Proposed:
    for proposed in archive.proposals:
        if proposed.origin and proposed.origin.number == number:
            return proposed
    raise BadInput(
        f"The run has no proposal {number}: it has made {len(archive.proposals)}, numbered from 1."
    )


@dataclass
class _Race:
    """The race as it bore on one proposal."""

    seen: dict[str, float] = field(default_factory=dict)
    """Everyone's score when the proposal was made."""
    rulings: list[RaceStep] = field(default_factory=list)

    @classmethod
    def of(cls, log: Log, proposed: Proposed) -> Self:
        race, own_id = cls(), getattr(proposed, "candidate_id", None)
        standings: dict[str, d.Standing] = {}
        last = None
        for seq, _, event in log.records([d.StepRaced, type(proposed)]):
            if isinstance(event, d.StepRaced):
                standings |= {standing.candidate_id: standing for standing in event.standings}
                for verdict in (v for v in event.verdicts if v.candidate_id == own_id):
                    own = standings[verdict.candidate_id]
                    now = RaceStep(
                        event=seq, episodes=own.episodes, score=own.mean, verdict=verdict
                    )
                    if last != (verdict.state, own.episodes):
                        race.rulings.append(now)
                    last = (verdict.state, own.episodes)
            elif event == proposed:
                race.seen = {name: standing.mean for name, standing in standings.items()}
        return race
