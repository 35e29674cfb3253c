"""The addresses, commands and files to write that the user has given on this machine.

A log may be someone else's, so what it names is not taken on its word. Each thing given leaves
an empty file in `EVOLOG_HOME`, named by its hash.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evolog.canonical import digest
from evolog.errors import BadInput
from evolog.home import home
from evolog.models.access import checked_url, setting

_unwritten: set[Path] = set()
"""Where the home is read-only, trust lasts as long as the process."""


def trust(given: object) -> None:
    mark = _mark(given)
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    except OSError:
        _unwritten.add(mark)


def trust_addresses(options: Mapping[str, Any]) -> None:
    """Take those among the user's own options, and the environment's, as theirs from now on."""
    for name in ("base_url", "proposer_base_url", "judge_base_url"):
        if options.get(name):
            trust(checked_url(options[name]))
    if options.get("scheduler"):
        trust(options["scheduler"])
    if url := setting("OPENAI_BASE_URL"):
        with suppress(BadInput):  # It need not be usable where --base-url replaces it.
            trust(checked_url(url))


def is_trusted(named: object) -> bool:
    mark = _mark(named)
    with suppress(OSError):
        return mark in _unwritten or mark.exists()
    return False


def _mark(value: object) -> Path:
    return home() / "trusted" / digest(value, 64)
