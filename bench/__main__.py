"""Print every figure in docs/performance.md: `python -m bench`, or `python -m bench racing log`."""

import os
import sys
from importlib import import_module

BENCHES = (
    "racing",
    "lineage",
    "protocols",
    "overhead",
    "growth",
    "log",
    "features",
    "queries",
    "page",
    "sandbox",
    "files",
    "simulation",
)

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for name in sys.argv[1:] or BENCHES:
    if name not in BENCHES:
        raise SystemExit(f"There is no bench {name!r}. Choose from {', '.join(BENCHES)}.")
    print(f"\n{name}")
    for figure, value in import_module(f"bench.{name}").measure().items():
        print(f"  {figure:<62}{value:>12,.2f}", flush=True)
