"""Calls and wall time of whole searches, by default and under the published protocols."""

import tempfile
from pathlib import Path
from statistics import fmean, stdev

from bench import command
from bench.endpoint import endpoint

LATENCY_S = 0.2
SEEDS = 30
TIMED_SEEDS = 4
ADAS = {"method": "adas", "candidates": 15, "workers": 3, "concurrency": 128}
MFLOW = {"method": "mflow", "candidates": 12, "concurrency": 128}


def measure():
    with tempfile.TemporaryDirectory() as scratch, endpoint() as server:

        def search(options, exhaustive=False, **world):
            url = server.url(calls=3, **world)
            folder = Path(scratch, url.split("/")[3])
            took = command.search(folder, 110, 78, base_url=url, exhaustive=exhaustive, **options)
            return server.stats(url)["calls"], took.wall_s / LATENCY_S

        def saving(name, options, seeds, **world):
            full = search(options, exhaustive=True)[0]
            calls = [search(options, seed=seed, **world)[0] for seed in range(seeds)]
            ratio = full / fmean(calls)
            return {
                f"{name}: calls under --exhaustive": full,
                f"{name}: times fewer calls": ratio,
                f"{name}: its standard error": ratio * stdev(calls) / fmean(calls) / seeds**0.5,
            }

        timed = [search(ADAS, seed=seed, latency=LATENCY_S)[1] for seed in range(TIMED_SEEDS)]
        return {
            "ADAS: wall time in latencies": fmean(timed),
            "ADAS: the same under --exhaustive": search(ADAS, exhaustive=True, latency=LATENCY_S)[
                1
            ],
            **saving("ADAS", ADAS, SEEDS),
            **saving("ADAS, all equally good", ADAS, SEEDS // 2, step=0),
            **saving("MFlow", MFLOW, SEEDS // 2),
        }
