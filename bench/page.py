"""How long the page takes to write and to open, on the logs that `bench/queries.py` builds.

Run `python -m bench.page [FOLDER]`. A folder keeps the logs for the next time. It needs Chromium.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from bench.queries import logs
from evolog.log.reader import Log
from evolog.report.page.content import run_content
from evolog.report.page.document import document

_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure(folder: Path | None = None) -> dict[str, float]:
    """Seconds on the clock, each the median of five, and the size of `report.html`."""
    with logs(folder) as (large, ordinary), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        return {
            "viewer_open_s": median(_open_viewer_s(browser, large) for _ in range(5)),
            "write_ordinary_s": median(_seconds(lambda: _page(ordinary)) for _ in range(5)),
            "write_large_s": median(_seconds(lambda: _page(large)) for _ in range(5)),
            "ordinary_mb": len(_page(ordinary)) / 1e6,
            "large_mb": len(_page(large)) / 1e6,
        }


def _page(run: Path) -> bytes:
    with Log(run) as log:
        return document(run_content(log))


def _open_viewer_s(browser: Browser, run: Path) -> float:
    """From starting `evolog view` to the whole page being painted, in a tab that is open."""
    command = [sys.executable, "-m", "evolog_cli", "view", str(run), "--no-open"]
    with browser.new_page() as tab:
        started = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as viewer:
            try:
                assert viewer.stdout
                tab.goto(viewer.stdout.readline().strip())
                assert tab.evaluate(f"{_PAINTED}.then(() => !!document.querySelector('footer p'))")
                return time.perf_counter() - started
            finally:
                viewer.terminate()


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    for figure, value in measure(*map(Path, sys.argv[1:2])).items():
        print(f"{figure:<22}{value:.3f}")
