"""How a figure is written for a person."""


def score(value: float | None, *, signed: bool = False) -> str:
    return "n/a" if value is None else f"{value:{'+' if signed else ''}z.3f}"


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    return "" if low is None else f"{score(low, signed=signed)} to {score(high, signed=signed)}"


def dollars(amount: float) -> str:
    decimals = 2 if amount >= 1 or not amount else 4 if amount >= 0.001 else 6
    return f"${amount:,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
