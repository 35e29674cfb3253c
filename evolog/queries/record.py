"""The documents that only an export has: the manifest, the search's state and the proposals."""

from typing import Literal, Self

from evolog.events import decisions as d
from evolog.events.base import Frozen
from evolog.events.candidates import Design, EpisodeRules
from evolog.events.lifecycle import RunForked
from evolog.events.tasks import Suite
from evolog.options import Settings
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup


class Manifest(Frozen):
    """What the run was asked to do."""

    format: Literal["evolog-export/1"] = "evolog-export/1"
    release: str
    """The one that started the run."""
    logic_version: int
    settings: Settings
    suite: Suite
    rules: EpisodeRules
    split: d.TasksSplit | None
    fork: RunForked | None

    @classmethod
    def of(cls, setup: Setup, archive: Archive) -> Self:
        return cls(
            release=setup.started.release,
            logic_version=setup.started.logic_version,
            settings=setup.settings,
            suite=setup.suite,
            rules=setup.started.rules,
            split=archive.split,
            fork=setup.fork,
        )


class State(Frozen):
    """How far the search has come, and what its test and control found."""

    generation: int
    proposals: int
    episodes: int
    leader_id: str | None
    baseline_id: str | None
    extended_to: int | None
    finish_requested: bool
    stop_reason: str | None
    winner_id: str | None
    control: d.ControlMeasured | None
    tested: d.CandidatesTested | None
    test_openings: int
    memories: dict[str, str] | None
    finished: bool

    @classmethod
    def of(cls, archive: Archive) -> Self:
        fields = {name: getattr(archive, name) for name in cls.model_fields}
        return cls(**fields | {"proposals": len(archive.proposals)})


class Proposal(Frozen):
    origin: d.Origin
    outcome: Literal["kept"] | d.Rejection
    candidate_id: str | None = None
    notes: tuple[str, ...]
    """What was dropped from it, or why it was rejected."""
    rejected_design: Design | None = None

    @classmethod
    def of(cls, event: d.CandidateProposed | d.ProposalRejected) -> Self:
        assert event.origin
        if isinstance(event, d.CandidateProposed):
            name = event.candidate_id
            return cls(origin=event.origin, outcome="kept", candidate_id=name, notes=event.notes)
        return cls(
            origin=event.origin,
            outcome=event.reason,
            notes=(event.detail,),
            rejected_design=event.design,
        )
