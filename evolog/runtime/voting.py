"""Majority votes. A tie goes to the answer seen first, and a missing answer does not count."""

from collections import Counter
from collections.abc import Sequence


def winner(ballots: Sequence[str | None]) -> int | None:
    """The position of the first ballot for the winning answer."""
    counts = Counter(ballot for ballot in ballots if ballot is not None)
    return ballots.index(counts.most_common(1)[0][0]) if counts else None


def next_wave(ballots: Sequence[str | None], voters: int) -> int:
    """The fewest further ballots that could settle the vote: 0 once it is settled."""
    remaining = voters - len(ballots)
    # The unnamed entries stand for answers that nobody has given yet.
    counts = [*Counter(ballot for ballot in ballots if ballot is not None).values(), 0, 0]
    lead = counts.index(max(counts))
    for wave in range(remaining):
        reach = [count + remaining - wave for count in counts]
        mine = counts[lead] + wave
        if all(r < mine for r in reach[:lead]) and all(r <= mine for r in reach[lead + 1 :]):
            return wave
    return remaining
