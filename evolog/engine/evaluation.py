"""Running and grading episodes. One that is in the log is never run again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evolog.canonical import canonical_json
from evolog.concurrency import for_each
from evolog.engine.journal import Journal
from evolog.errors import EvologError, ProgramFailed
from evolog.events.candidates import Candidate
from evolog.events.effects import EpisodeFinished, Outcome, Phase, episode_key, episodes_prefix
from evolog.events.tasks import Task
from evolog.runtime.calls import UNUSABLE, Unusable, total
from evolog.runtime.episode import Episode
from evolog.runtime.host import Host
from evolog.runtime.runtime import Runtime
from evolog.runtime.solutions import Solution
from evolog.tasks.graders.base import Unscorable
from evolog.tasks.graders.environment import EnvironmentGrader
from evolog.text import clip


class Trial(NamedTuple):
    """An episode that is wanted."""

    candidate_id: str
    candidate: Candidate
    task: Task
    repeat: int


class Score(NamedTuple):
    """The little of an episode that rankings need."""

    value: float
    outcome: Outcome
    calls: int
    tokens: int | None
    cost_usd: float | None


class Evaluator:
    def __init__(self, journal: Journal, runtime: Runtime, concurrency: int) -> None:
        self.runtime = runtime
        self._journal = journal
        # Enough episodes to keep every slot busy while some of them compute or share a draw.
        self._width = max(2 * concurrency, 16)
        self._scores: dict[str, dict[tuple[str, int], Score]] = {}

    async def measure(
        self, trials: Sequence[Trial], phase: Phase, memories: Mapping[str, str] | None = None
    ) -> list[Score]:
        missing = [t for t in trials if (t.task.id, t.repeat) not in self._known(t.candidate_id)]

        async def play(trial: Trial) -> None:
            self._journal.require_live(episode_key(trial.candidate_id, trial.task.id, trial.repeat))
            try:
                self._keep(await self._play(trial, phase, memories))
            except EvologError:
                raise
            except Exception as error:
                error.add_note(
                    f"This is a fault in evolog, met by {trial.candidate_id} on {trial.task.id}. "
                    "To go on without that candidate, use `evolog rollback`, then resume."
                )
                raise

        if missing:
            await for_each(missing, play, min(self._width, len(missing)))
            await self._journal.commit()
        return [self._scores[t.candidate_id][t.task.id, t.repeat] for t in trials]

    async def regrade(self, episodes: Iterable[EpisodeFinished], tasks: Mapping[str, Task]) -> None:
        """Record another run's episodes as this run's, with their results graded anew."""

        async def adopt(old: EpisodeFinished) -> None:
            self._journal.require_live(old.lookup_key)
            if old.result is None:
                return self._keep(old)
            host = Host(self.runtime, old.candidate_id, tasks[old.task_id], old.repeat, "search")
            new = await self._grade(host, old.repeat, self._journal.text(old.result))
            graded = new.model_dump(include={"outcome", "score", "feedback"})
            return self._keep(old.model_copy(update=graded))

        missing = (e for e in episodes if (e.task_id, e.repeat) not in self._known(e.candidate_id))
        await for_each(missing, adopt, self._width)
        await self._journal.commit()

    def episode(self, candidate_id: str, task_id: str, repeat: int) -> EpisodeFinished:
        """An episode that has been measured."""
        event = self._journal.find(EpisodeFinished, episode_key(candidate_id, task_id, repeat))
        assert event
        return event

    def _keep(self, episode: EpisodeFinished) -> None:
        self._known(episode.candidate_id)[episode.task_id, episode.repeat] = _score(episode)
        self._journal.record(episode)

    def _known(self, candidate_id: str) -> dict[tuple[str, int], Score]:
        if candidate_id not in self._scores:
            recorded = self._journal.log.scan(EpisodeFinished, episodes_prefix(candidate_id))
            self._scores[candidate_id] = {(e.task_id, e.repeat): _score(e) for e in recorded}
        return self._scores[candidate_id]

    async def _play(
        self, trial: Trial, phase: Phase, memories: Mapping[str, str] | None
    ) -> EpisodeFinished:
        host = Host(self.runtime, trial.candidate_id, trial.task, trial.repeat, phase)
        if not isinstance(grader := self.runtime.grader, EnvironmentGrader):
            return await self._play_on(host, trial, memories)
        async with grader.open(trial.task, self.runtime.confinement) as host.environment:
            return await self._play_on(host, trial, memories)

    async def _play_on(
        self, host: Host, trial: Trial, memories: Mapping[str, str] | None
    ) -> EpisodeFinished:
        try:
            if trial.task.twin:
                result = self._stored_solution(trial, trial.task.twin)
            else:
                result = await Episode(host, trial.candidate, memories).run()
        except ProgramFailed as failure:
            outcome: Outcome = "unusable" if UNUSABLE in str(failure) else "failed"
            return self._finished(host, trial.repeat, outcome, 0.0, None, str(failure))
        return await self._grade(host, trial.repeat, result)

    async def _grade(self, host: Host, repeat: int, result: str) -> EpisodeFinished:
        solution = Solution(host, result)
        try:
            grade = await solution.grade(final=True)
        except (Unusable, Unscorable) as error:
            return self._finished(host, repeat, "unusable", 0.0, result, str(error))
        solution.settle()
        outcome: Outcome = "failed" if grade.crashed else "scored"
        return self._finished(host, repeat, outcome, grade.score, result, grade.feedback)

    def _stored_solution(self, trial: Trial, problem_id: str) -> str:
        stored = self.episode(trial.candidate_id, problem_id, trial.repeat).result
        if stored is None:
            raise ProgramFailed("the candidate gave no solution to this problem")
        return self._journal.text(stored)

    def _finished(
        self,
        host: Host,
        repeat: int,
        outcome: Outcome,
        score: float,
        result: str | None,
        feedback: str,
    ) -> EpisodeFinished:
        store, draws = self._journal.store, host.calls.draws
        tokens = total(draw.tokens for draw in draws)
        return EpisodeFinished(
            candidate_id=host.candidate_id,
            task_id=host.task.id,
            repeat=repeat,
            outcome=outcome,
            score=score,
            result=None if result is None else store(result),
            feedback=store(clip(feedback, 8000)) if feedback else None,
            calls=tuple(draw.key for draw in draws),
            tokens=None if tokens is None else int(tokens),
            cost_usd=total(draw.cost_usd for draw in draws),
            abilities=dict(sorted(host.abilities.items())) or None,
            trace=store(canonical_json(host.trace).decode()) if host.trace else None,
        )


def _score(event: EpisodeFinished) -> Score:
    return Score(event.score, event.outcome, len(event.calls), event.tokens, event.cost_usd)
