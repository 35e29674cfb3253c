"""Running the engine in a terminal: live progress, a clean pause, and the outcome."""

import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import click

from evolog.api.execute import Progress
from evolog.api.run import Run
from evolog.log.format import LOG_NAME
from evolog.text import counted, dollars, score
from evolog_cli import FAILED, GATE_FAILED, PAUSED
from evolog_cli.outcome import next_steps, outcome
from evolog_cli.text import one_line, say, say_json

_QUIET_S = 60
_BUSIEST_S = 2


def watch(folder: Path, work: Callable[..., object], as_json: bool = False) -> None:
    """Run with live progress, and print the outcome. Ctrl-C and SIGTERM pause."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    line = ProgressLine()
    try:
        with redirect_stdout(sys.stderr):  # What the user's code prints is not the result.
            work(progress=line)
    except KeyboardInterrupt:
        if not (folder / LOG_NAME).exists():
            raise
    finally:
        line.close()
    status = Run(folder).status()
    if as_json:
        say_json(status)
    else:
        say(*outcome(status, folder))
    if status.status != "done":
        say(*next_steps(status, folder), err=True)
        raise SystemExit(PAUSED)
    say(f"The run is in {folder}", err=True)
    if status.gate and not status.gate.passed:
        raise SystemExit(GATE_FAILED)
    if status.method == "evaluate" and status.best and status.best.only_crashed:
        raise SystemExit(FAILED)


class ProgressLine:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._shown = ""
        self._shown_at = 0.0

    def __call__(self, progress: Progress) -> None:
        stage = _stage(progress)
        total = progress.spend.total()
        parts = [stage, counted(total.answered, "call")]
        parts += [dollars(total.cost_usd)] if total.cost_usd else []
        parts += [f"{total.failed:,} retried"] if total.failed else []
        if (best := progress.archive.best) and best.standing:
            parts.append(f"best so far {score(best.estimate)} {best.name}")
        line, waited_s = " | ".join(parts), time.monotonic() - self._shown_at
        if self._on_terminal:
            width = shutil.get_terminal_size().columns - 1
            click.echo(f"\r\x1b[K{one_line(line, width)}", nl=False, err=True)
        elif waited_s > _QUIET_S or (
            stage != self._shown
            and (waited_s > _BUSIEST_S or progress.winding_down or progress.archive.finished)
        ):
            click.echo(one_line(line, 200), err=True)
            self._shown, self._shown_at = stage, time.monotonic()

    def close(self) -> None:
        if self._on_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)


def _stage(progress: Progress) -> str:
    archive = progress.archive
    if progress.winding_down and not progress.spend.in_flight:
        return "pausing"
    if progress.winding_down:
        return "pausing once the calls in flight are back (Ctrl-C gives them up)"
    if archive.finished:
        return "done"
    if archive.winner_id:
        return "testing"
    if archive.stop_reason:
        return "scoring the finalists"
    if archive.proposals:
        return f"proposal {len(archive.proposals)} of {progress.proposals_wanted}"
    return "scoring the starts" if archive.entries else "starting"
