"""A repaired grader may take over a run only if it agrees with every recorded grade."""

import math

from evolog.api.connections import open_runtime
from evolog.api.host_code import HostCode
from evolog.concurrency import for_each
from evolog.engine.recorder import Recorder
from evolog.errors import BadInput, Paused
from evolog.events.effects import EpisodeFinished
from evolog.projections.setup import Setup
from evolog.runtime.host import Host
from evolog.runtime.solutions import Solution

_AT_ONCE = 16


async def require_same_grades(setup: Setup, code: HostCode) -> None:
    async def compare(episode: EpisodeFinished) -> None:
        host = Host(
            runtime, episode.candidate_id, setup.tasks[episode.task_id], episode.repeat, "search"
        )
        grade = await Solution(host, setup.log.text(episode.result)).grade()
        if not math.isclose(grade.score, episode.score, abs_tol=1e-9):
            raise BadInput(
                f"The grader has changed: on task {episode.task_id} it now gives {grade.score:g} "
                f"where it gave {episode.score:g}. Restore it, or go on under it with "
                "`evolog fork --remeasure`. `evolog regrade` only scores the recorded answers anew."
            )

    async with open_runtime(setup.started, Recorder(), code, None, {}) as (runtime, _):
        graded = (episode for episode in setup.log.events(EpisodeFinished) if episode.result)
        try:
            await for_each(graded, compare, _AT_ONCE)
        except Paused as broken:
            raise BadInput(f"The grader has changed. {broken}") from None
