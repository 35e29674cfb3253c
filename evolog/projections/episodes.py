"""A candidate's episodes, and the transcript of any one of them.

Only the race's episodes count in a score. Probes, the control and the `--hard` pass never do.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal, Self

import orjson
from pydantic import JsonValue

from evolog.events.base import Frozen
from evolog.events.effects import (
    FIRST_CONTROL_REPEAT,
    FIRST_PROBE_REPEAT,
    EpisodeFinished,
    Outcome,
    episodes_prefix,
)
from evolog.log.reader import Log
from evolog.projections.archive import Archive, Entry
from evolog.projections.calls import Call, calls_of
from evolog.projections.setup import Setup

Part = Literal["validation", "test", "probe", "control", "hard"]
Extract = Callable[[str], str | None]
"""A grader's way of reading the answer out of a result."""


class Episodes:
    """Reads the episodes of a run's candidates, by repeat and then in the order of the split."""

    def __init__(self, log: Log, archive: Archive) -> None:
        self._log = log
        validation, test = (getattr(archive.split, name, ()) for name in ("validation", "test"))
        self._positions = {task_id: n for n, task_id in enumerate((*validation, *test))}
        self._validation = len(validation)

    def all(self, entry: Entry) -> list[EpisodeFinished]:
        episodes = self._log.scan(EpisodeFinished, episodes_prefix(entry.id))
        return sorted(episodes, key=lambda e: (e.repeat, self._position(e)))

    def within(self, entry: Entry, *parts: Part) -> list[EpisodeFinished]:
        return [episode for episode in self.all(entry) if self.part(episode) in parts]

    def raced(self, entry: Entry) -> list[EpisodeFinished]:
        """Exactly those behind its standing, without any of a step that is under way."""
        return [
            episode
            for episode in self.within(entry, "validation")
            if episode.repeat * self._validation + self._position(episode) < entry.episodes
        ]

    def part(self, episode: EpisodeFinished) -> Part:
        if episode.repeat < 0:
            return "hard"
        if episode.repeat >= FIRST_CONTROL_REPEAT:
            return "control"
        if episode.repeat >= FIRST_PROBE_REPEAT:
            return "probe"
        return "validation" if self._position(episode) < self._validation else "test"

    def _position(self, episode: EpisodeFinished) -> int:
        return self._positions.get(episode.task_id, len(self._positions))


def crash_floor(scores: Iterable[float]) -> float:
    """What an episode without a grade counts as: 0, or if scores go negative, less than any."""
    return 2 * min([0.0, *scores])


def full_marks(archive: Archive, scores: Iterable[float]) -> float:
    """1 for scores within 0 to 1. On another scale, the highest of these or of anyone's mean."""
    seen = [*scores, *(e.standing.mean for e in archive.entries.values() if e.standing)]
    return 1.0 if all(0 <= score <= 1 for score in seen) else max(seen)


def worst_first(episodes: Iterable[EpisodeFinished]) -> list[EpisodeFinished]:
    return sorted(episodes, key=lambda episode: (episode.outcome == "scored", episode.score))


def abilities_used(episodes: Iterable[EpisodeFinished]) -> dict[str, int]:
    """In how many of the episodes each ability other than `ask` was used."""
    return dict(sorted(Counter(name for e in episodes for name in e.abilities or ()).items()))


def steps_of(log: Log, episode: EpisodeFinished) -> list[dict[str, JsonValue]]:
    steps: list[dict[str, JsonValue]] = orjson.loads(log.text(episode.trace) or "[]")
    return steps


class Transcript(Frozen):
    """One episode with its texts: the task, what the candidate made of it, and the grade."""

    candidate_id: str
    task_id: str
    repeat: int
    part: Part
    outcome: Outcome
    score: float
    prompt: str
    result: str | None
    """All that the program returned, which is usually the model's last reply."""
    extracted: str | None
    reference: str
    feedback: str
    tokens: int | None
    cost_usd: float | None
    abilities: dict[str, int]
    steps: list[dict[str, JsonValue]]
    call_keys: tuple[str, ...]
    calls: tuple[Call, ...] | None = None
    """Only where they were asked for."""

    @classmethod
    def of(
        cls,
        setup: Setup,
        episode: EpisodeFinished,
        part: Part,
        extract: Extract,
        *,
        calls: bool = False,
    ) -> Self:
        log, task = setup.log, setup.tasks[episode.task_id]
        result = None if episode.result is None else log.text(episode.result)
        return cls(
            candidate_id=episode.candidate_id,
            task_id=task.id,
            repeat=episode.repeat,
            part=part,
            outcome=episode.outcome,
            score=episode.score,
            prompt=task.prompt,
            result=result,
            extracted=None if result is None else extract(result),
            reference=task.answer,
            feedback=log.text(episode.feedback),
            tokens=episode.tokens,
            cost_usd=episode.cost_usd,
            abilities=episode.abilities or {},
            steps=steps_of(log, episode),
            call_keys=episode.calls,
            calls=calls_of(log, episode.calls) if calls else None,
        )
