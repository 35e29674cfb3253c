"""Record golden runs into a new folder: `python -m tests.support.golden golden/2`.

Earlier folders stay as they are, since every release must open them.
"""

import sys
from pathlib import Path

import evolog
from tests.support import lineage, sums
from tests.support.endpoint import Endpoint
from tests.support.golden_export import record_export
from tests.support.runs import MODELS


def record(folder):
    cases = lineage.invented_cases()
    stacked = lineage.lineage({case["prompt"]: case["answer"] for case in cases})
    runs = {
        "reflect": (sums.world, sums.tasks(24), {"method": "reflect", "candidates": 2}),
        "adas": (sums.world, sums.tasks(20), {"candidates": 2}),
        "mflow": (
            sums.world,
            sums.tasks(24),
            {"method": "mflow", "candidates": 3, "control": True},
        ),
        "metan": (stacked, cases, lineage.SETTINGS),
    }
    for name, (script, tasks, options) in runs.items():
        with Endpoint(script) as endpoint:
            evolog.search(tasks, out=folder / name, base_url=endpoint.url, **MODELS | options)
        (folder / name / "report.html").unlink()
        record_export(folder / name)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
