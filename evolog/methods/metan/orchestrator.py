"""Which stack to build on, which problem to work on, and when to stop."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from evolog.engine.desk import Desk
from evolog.events.tasks import Task
from evolog.methods.metan.options import MetaNOptions
from evolog.projections.archive import Archive, Entry

_BREEDING_TOLERANCE = 0.05


def depth_of(entry: Entry) -> int:
    return 1 + len(entry.candidate.layers)


def parent_weights(means: Sequence[float], children: Sequence[int], alpha: float) -> list[float]:
    """Rank among the pool, plus a bonus for having been little built on."""
    count = len(means)
    ranks = [sum(other < mean for other in means) / max(count - 1, 1) for mean in means]
    return [
        max(rank + alpha * math.sqrt(math.log(count) / (1 + tried)), 1e-6)
        for rank, tried in zip(ranks, children, strict=True)
    ]


def score_range(archive: Archive, span: float) -> float:
    """Taken afresh each time, since an early range would fix the tolerances for good."""
    means = [entry.estimate for entry in archive.active if entry.standing]
    return max(means) - min(means) or span


def choose_parents(desk: Desk, options: MetaNOptions, count: int) -> list[Entry]:
    archive, bests = desk.archive, desk.scoreboard.task_bests()
    open_ended = [entry for entry in archive.active if depth_of(entry) < options.max_depth]
    elites = dict.fromkeys(
        [archive.leader_id, *(bests[task].candidate_id for task in sorted(bests))]
    )
    tolerance = _BREEDING_TOLERANCE * score_range(archive, desk.scoreboard.span())
    pool = [e for e in open_ended if e.id in elites or _holds_up(desk, e, tolerance)] or open_ended
    by_id = {entry.id: entry for entry in pool}
    reserved = [by_id[name] for name in elites if name in by_id][: count - 1]
    children = Counter(origin.parent_id for origin in archive.origins)
    weights = parent_weights(
        [desk.outlook(e) for e in pool], [children[e.id] for e in pool], options.novelty_alpha
    )
    stream = desk.random("parents", whole_generation=True)
    return reserved + stream.choices(pool, weights, k=count - len(reserved))


def temperature(options: MetaNOptions, generation: int, child: int) -> float:
    return options.temperatures[(generation + child) % len(options.temperatures)]


def gate_size(gate_tasks: int, depth: int, tasks: int) -> int:
    return min(gate_tasks * min(depth - 1, 2), max(1, tasks // 2))


def rotated(task_ids: Sequence[str], generation: int, children: int) -> list[str]:
    ordered = sorted(task_ids)
    start = generation * children % len(ordered)
    return ordered[start:] + ordered[:start]


def choose_focus(desk: Desk, options: MetaNOptions, generation_size: int) -> Task:
    """The problems take turns. Under the regression guard, the worst solved go first."""
    tasks = {task.id: task for task in desk.scoreboard.tasks}
    order = rotated(list(tasks), desk.generation, generation_size)
    if options.regression_guard and (baseline := desk.archive.baseline):
        draws: dict[str, list[float]] = {task_id: [] for task_id in tasks}
        for episode in desk.episodes(baseline):
            draws[episode.task.id].append(episode.score)
        bests = desk.scoreboard.task_bests()

        def level(task_id: str) -> float:
            own, best = draws[task_id] or [0.0], bests.get(task_id)
            return best.score if best and best.score > max(own) else median(own)

        order.sort(key=level)
    return tasks[order[desk.slot % len(order)]]


def effective_patience(patience: int, generations: int) -> int:
    return min(patience, max(1, generations - 1))


def stale_generations(archive: Archive, tolerance: float) -> int:
    """How many generations have passed since the best stack or the oracle last gained."""
    ends = {step.generation: step for step in archive.steps}
    mark = next(iter(ends.values()))
    for step in ends.values():
        if step.best > mark.best + tolerance or step.oracle > mark.oracle + tolerance:
            mark = step
    return archive.generation - mark.generation


def _holds_up(desk: Desk, entry: Entry, tolerance: float) -> bool:
    """Whether a stack has fallen little below its parent, overall and on every task."""
    if entry.parent_id is None:
        return True
    parent = desk.archive.entries[entry.parent_id]
    if entry.standing and desk.outlook(entry) < desk.outlook(parent) - tolerance:
        return False
    return all(change >= -tolerance for change in desk.changes(entry).values())
