"""What all the commands that ask a run have in common."""

import atexit
import gc
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from evolog.api.run import Run
from evolog_cli.text import say, say_json

Printable = tuple[object, Iterable[str]]
"""What `--json` prints, and the lines that are printed otherwise."""

run_argument = click.argument("run", type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at_option = click.option("--at", type=int, metavar="EVENT", help="As the run stood at this event.")
candidate_argument = click.argument("candidate", default="best")
full_option = click.option("--full", is_flag=True, help="Do not shorten long texts and lists.")


def query(answer: Callable[..., Printable]) -> click.Command:
    """A command with RUN, `--at` and `--json`, from a function of the opened run."""

    @wraps(answer)
    def command(run: Path, at: int | None, as_json: bool, **options: Any) -> None:
        # A query is over at once and keeps what it builds. Looking for garbage in that, here
        # and at exit, would take a third of its time.
        atexit.register(gc.freeze)
        gc.disable()
        try:
            value, lines = answer(Run(run, at), **options)
            return say_json(value) if as_json else say(*lines)
        finally:
            gc.enable()

    made = click.command()(run_argument(command))
    return json_option(at_option(made))
