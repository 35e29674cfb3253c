"""Live progress on stderr: one line that updates on a terminal, and occasional lines otherwise."""

import shutil
import sys
import time

import click

from evolog.api.execute import Progress
from evolog.report.figures import counted, dollars, score
from evolog_cli.text import one_line

_QUIET_S = 60
_BUSIEST_S = 2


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
    return "scoring the seeds" if archive.entries else "starting"
