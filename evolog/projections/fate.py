"""How a candidate fared in the race, in a word and in a sentence.

Its `state` is the race's last verdict, which files and views keep as recorded. Its `fate` is what
a person is shown, and also tells a tie, a crash and a race that was ended early.
"""

from typing import Literal, cast

from evolog.projections.archive import CLEARLY_CHEAPER, Archive, Entry, costs_of
from evolog.projections.setup import Setup

Fate = Literal[
    "winner",
    "leading",
    "racing",
    "waiting",
    "tied",
    "beaten",
    "dropped",
    "crashed",
    "unfinished",
    "focused",
    "withdrawn",
]


def fate(archive: Archive, entry: Entry) -> Fate:
    best, state = archive.best, entry.state
    if entry is best:
        return "winner" if archive.winner_id else "leading"
    if entry.is_broken and not entry.withdrawal:
        return "crashed"
    if archive.winner_id and state in ("racing", "waiting"):
        return "unfinished"
    if state == "beaten" and best and entry.estimate == best.estimate:
        return "tied"
    return cast(Fate, state)


def runner_up(archive: Archive) -> Entry | None:
    others = (e for e in archive.active if e.standing and e is not archive.best)
    return max(others, key=lambda e: (not e.is_broken, e.estimate, e.episodes), default=None)


def rule(setup: Setup, archive: Archive, entry: Entry) -> str:
    """What decided its fate. It rests on the record alone, so it holds for any release's race."""
    if entry.awaits_regrade and archive.regrading and not entry.withdrawal:
        return "It has no score under the new grader yet. Resume the run to finish the regrade."
    sentence = _rule(archive, entry)
    if setup.fork and setup.fork.regraded:
        return f"{sentence} Decisions from before the regrade went by the old grader's scores."
    return sentence


def _rule(archive: Archive, entry: Entry) -> str:
    if withdrawal := entry.withdrawal:
        own = withdrawal.candidate_id == entry.id
        whom = "it" if own else f"its ancestor {withdrawal.candidate_id[:8]}"
        reason = f": {withdrawal.reason}" if withdrawal.reason else "."
        return f"A person withdrew {whom}{reason}"
    match fate(archive, entry):
        case "winner":
            return f"Selected: {_lead(archive, entry)}."
        case "leading":
            return f"Leading: {_lead(archive, entry)}."
        case "racing":
            return f"Still racing: {_gap(entry)}, so it may yet win."
        case "waiting":
            return "It is waiting for its first block of validation tasks."
        case "tied":
            assert archive.best
            return f"Tied on validation with {archive.best.id[:8]}, {_tie_break(archive, entry)}."
        case "beaten" if _is_passed_over(archive, entry):
            return f"Passed over for one that is cheaper and nearly as good: {_gap(entry)}."
        case "beaten":
            return f"Beaten, having met every validation task: {_gap(entry)}."
        case "dropped" if entry.verdict and (entry.verdict.gap or 0) > 0:
            return f"Dropped early: {_gap(entry)}, which the other scores suggested was luck."
        case "dropped":
            return f"Dropped early, as more episodes were unlikely to make it win: {_gap(entry)}."
        case "crashed":
            return f"Out of the race: all {entry.episodes} of its episodes failed."
        case "unfinished" if entry.standing:
            return f"The search was ended while it could still win: {_gap(entry)}."
        case "unfinished":
            return "The search was ended before it met any validation task."
        case _:
            return (
                f"It was made for task {entry.proposed.focus} alone, and races only if it holds a "
                "task's best score when the search stops."
            )


def _lead(archive: Archive, best: Entry) -> str:
    if (rival := runner_up(archive)) is None:
        return "it is the only candidate in the race"
    name, margin = rival.id[:8], best.estimate - rival.estimate
    if margin > 0:
        return f"its validation estimate is the highest, {margin:.3g} above that of {name}"
    if fate(archive, rival) == "tied":
        return f"it ties on validation with {name}, {_tie_break(archive, rival)}"
    if _is_passed_over(archive, rival):
        return f"it is the cheapest of those that are nearly as good as {name}"
    return (
        f"the race put it first on {best.episodes} episodes, though {name} has an estimate of "
        f"{rival.estimate:.3f} to its {best.estimate:.3f}, on {rival.episodes}"
    )


def _tie_break(archive: Archive, tied: Entry) -> str:
    if _costs_more(archive, tied):
        return "and a tie goes to the cheaper"
    first = next(e for e in archive.entries.values() if e is tied or e is archive.best)
    return "so either would do" if first is tied else "and a tie goes to the earlier"


def _costs_more(archive: Archive, entry: Entry) -> bool:
    """Whether the best candidate is clearly the cheaper of the two."""
    best = archive.best
    assert best and best.standing and entry.standing
    costs = costs_of([best, entry])
    return costs[best.id] < costs[entry.id] and costs[best.id] <= CLEARLY_CHEAPER * costs[entry.id]


def _is_passed_over(archive: Archive, entry: Entry) -> bool:
    """Whether it scores above the winner of a search for the cheapest."""
    chosen, best = archive.selection, archive.best
    for_cost = chosen and chosen.strongest_id not in (None, chosen.candidate_id)
    return bool(for_cost and best and entry.estimate > best.estimate)


def _gap(entry: Entry) -> str:
    verdict = entry.verdict
    assert verdict and verdict.rival_id
    return (
        f"after {entry.episodes} episodes its gap to the leader, {verdict.rival_id[:8]}, was "
        f"{verdict.gap:+.3f} with a standard error of {verdict.gap_error:.3f}"
    )
