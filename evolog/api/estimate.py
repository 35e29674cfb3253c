"""How many calls a search will make, and roughly what they will cost, before any is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evolog.engine.racing import Race
from evolog.events.candidates import Design
from evolog.events.effects import Usage
from evolog.events.settings import Price, Role, Settings
from evolog.models.prices import cost_usd
from evolog.runtime import blocks

# Guesses at a model that does not reason at length. The caps do not rest on them.
_SOLVER_REPLY_TOKENS = 400
_PROPOSER_USAGE = Usage(input_tokens=4000, output_tokens=800)


@dataclass(frozen=True)
class Estimate:
    """Retries and reissues of unusable replies are left out."""

    fewest_calls: int
    most_calls: int
    low_usd: float | None
    high_usd: float | None


def full_protocol_calls(
    seed_calls: int, proposals: int, proposer_calls: int, per_task: float, episodes: int, test: int
) -> int:
    """Every candidate on every validation episode, and two of them on the test."""
    searched = per_task * (proposals * episodes + 2 * test)
    return int(seed_calls * episodes + proposer_calls * proposals + searched)


def estimate(
    settings: Settings,
    starts: Sequence[Design],
    proposer_calls: tuple[int, int],
    sizes: Mapping[str, int],
    prompt_characters: float,
    prices: Mapping[Role, Price],
    roles: Sequence[Role],
) -> Estimate:
    race, test = Race(sizes["validation"], settings.repeats), sizes["test"]
    proposals, trees = settings.candidates, [design.candidate.blocks for design in starts]
    known = [blocks.cost(blocks.BLOCKS.validate_python(tree)) for tree in trees if tree]
    unknown = len(starts) - len(known)
    least_seed, most_seed = sum(known) + unknown, sum(known) + unknown * settings.task_calls

    most = full_protocol_calls(most_seed, proposals, 0, settings.task_calls, race.full, test)
    if settings.exhaustive:
        fewest = full_protocol_calls(least_seed, proposals, 0, 1, race.full, test)
    else:  # Everything is dropped after its first block, and a one-call seed wins.
        fewest = (len(starts) + proposals - 1) * race.next_size(0) + race.tasks + test
    most *= 2 if settings.control else 1
    if settings.hard:
        fewest, most = fewest + sizes["pool"], most + 2 * sizes["pool"]

    solver = Usage(
        input_tokens=int(prompt_characters / 3) + 200, output_tokens=_SOLVER_REPLY_TOKENS
    )
    ranges: dict[Role, tuple[Usage, int, int]] = {
        "solver": (solver, fewest, most),
        "proposer": (_PROPOSER_USAGE, proposer_calls[0] * proposals, proposer_calls[1] * proposals),
        "judge": (solver, race.tasks + test, (len(starts) + proposals) * race.full + 2 * test),
    }
    used = [(prices.get(role), *ranges[role]) for role in roles]
    priced = [(cost_usd(usage, price), low, high) for price, usage, low, high in used if price]
    return Estimate(
        fewest_calls=sum(low for *_, low, _ in used) + 1,
        most_calls=sum(high + 1 for *_, high in used),
        low_usd=sum(each * low for each, low, _ in priced) if len(priced) == len(used) else None,
        high_usd=sum(each * high for each, _, high in priced) if len(priced) == len(used) else None,
    )
