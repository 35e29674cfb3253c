"""How processor time and memory grow with ten times the proposals, or ten times the layers."""

import tempfile
from pathlib import Path

from bench import command, world
from bench.endpoint import endpoint
from evolog.events.candidates import Bundle, Candidate, EpisodeRules, Layer
from evolog.events.models import ModelSettings
from evolog.events.tasks import GraderSpec, Suite


def stack(path, depth):
    layers = [Layer(pre_process=f"additional_context = 'Note {n}.'") for n in range(depth - 1)]
    bundle = Bundle(
        id="stack",
        name="stack",
        candidate=Candidate(program=world.program(0), layers=layers),
        model=ModelSettings(name="m", max_tokens=99),
        rules=EpisodeRules(task_calls=1),
        suite=Suite(name="tasks", grader=GraderSpec(name="number")),
    )
    path.write_text(bundle.model_dump_json())
    return path


def measure():
    figures = {}
    with tempfile.TemporaryDirectory() as scratch, endpoint() as server:

        def compare(name, *both):
            few, many = (
                command.search(
                    Path(scratch, f"{name}{n}"), 110, 78, base_url=server.url(), **options
                )
                for n, options in enumerate(both)
            )
            figures[f"{name}: times the processor time"] = many.cpu_s / few.cpu_s
            figures[f"{name}: times the memory"] = many.peak_mb / few.peak_mb

        for method in ("adas", "mflow", "metan"):
            compare(
                f"{method}, 200 proposals for 20",
                *({"method": method, "candidates": n} for n in (20, 200)),
            )
        stacks = (stack(Path(scratch, f"{depth}.json"), depth) for depth in (10, 100))
        compare("depth 100 for 10", *({"start": start, "candidates": 0} for start in stacks))
    return figures
