"""The addresses and commands that the user has given on this machine.

A log may be someone else's, so what it names is not taken on its word. Each thing given leaves
an empty file in `EVOLOG_HOME`, named by its hash.
"""

from contextlib import suppress
from pathlib import Path

from evolog.canonical import digest
from evolog.home import home

_unwritten: set[Path] = set()
"""Where the home is read-only, trust lasts as long as the process."""


def trust(given: object) -> None:
    mark = _mark(given)
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    except OSError:
        _unwritten.add(mark)


def is_trusted(named: object) -> bool:
    mark = _mark(named)
    with suppress(OSError):
        return mark in _unwritten or mark.exists()
    return False


def _mark(value: object) -> Path:
    return home() / "trusted" / digest(value, 64)
