"""The commands that read the log as it is stored: its events, and SQL over them."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import orjson

from evolog.api.run import Run
from evolog.log.feed import Logged
from evolog.text import counted
from evolog_cli.asking import Printable, at_option, full_option, json_option, query, run_argument
from evolog_cli.text import one_line, say, table

_NEWEST = 100


@click.command()
@run_argument
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only events of this type.")
@click.option("--candidate", metavar="ID", help="Only events that name this candidate.")
@click.option("--after", type=int, metavar="EVENT", help="All that come after this event.")
@click.option("--last", type=int, metavar="N", help=f"Only the newest N. [{_NEWEST}]")
@click.option("--all", "everything", is_flag=True, help="From the first event on.")
@click.option("--follow", is_flag=True, help="Go on for as long as the run is live.")
@at_option
@json_option
def events(run: Path, at: int | None, everything: bool, as_json: bool, **options: Any) -> None:
    """List the events of RUN. With --follow, --json prints one event a line."""
    capped = options["last"] is None and options["after"] is None and not everything
    options |= {"after": options["after"] or 0, "last": _NEWEST if capped else options["last"]}
    listed, count = Run(run, at).events(**options), 0
    wrapped = as_json and not options["follow"]
    click.echo('{"events": [' if wrapped else "", nl=False)
    for count, event in enumerate(listed, 1):
        if wrapped:
            click.echo(f"{',' if count > 1 else ''}\n{_json(event)}", nl=False)
        else:
            say(_json(event) if as_json else _line(event))
    click.echo("\n]}\n" if wrapped else "", nl=False)
    if capped and count == _NEWEST and not options["follow"]:
        say(f"These are the newest {_NEWEST}. --all lists every one.", err=True)


def _json(event: Logged) -> str:
    return json.dumps(dict(event))  # In ASCII, so that it holds no control character.


def _line(event: Logged) -> str:
    time = datetime.fromtimestamp(event.time_ms / 1000).strftime("%H:%M:%S")
    fields = (f"{name}={_short(value)}" for name, value in event.body.items())
    return f"{event.seq:>7}  {time}  {event.type:<18}  {one_line(' '.join(fields), 140)}"


def _short(value: object) -> str:
    return value[:40] if isinstance(value, str) else orjson.dumps(value).decode()[:60]


@query
@click.argument("select", metavar="QUERY")
@click.option("--limit", default=1000, show_default=True, help="Most rows to print.")
@click.option("--timeout", default=60.0, show_default=True, help="Most seconds to run.")
@full_option
def sql(run: Run, select: str, limit: int, timeout: float, full: bool) -> Printable:
    """Run one SELECT over the log of RUN.

    The views are candidates, proposals, standings, verdicts, layers, tasks, splits, episodes,
    episode_parts, episode_calls, calls and history.
    """
    found = run.sql(select, limit=limit, timeout_s=timeout)
    if found.truncated:
        say(f"Only the first {counted(limit, 'row')}. Raise --limit for more.", err=True)

    def lines() -> Iterator[str]:
        rows = [["" if cell is None else cell for cell in row] for row in found.rows]
        if not full:
            texts = {n for row in found.rows for n, cell in enumerate(row) if isinstance(cell, str)}
            yield table(found.columns, rows, tuple(texts))
        for row in rows if full else ():
            yield from (f"{name}: {cell}" for name, cell in zip(found.columns, row, strict=True))
            yield ""

    return found, lines()
