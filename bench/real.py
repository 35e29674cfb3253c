"""evolog's methods, GEPA and the four nearest examples side by side, on real models and data.

Each system's result on each task is kept in the output folder. The same command goes on where it
stopped, and without the endpoints it prints the table of what is there.
"""

import argparse
import csv
import json
import os
import random
import re
from itertools import zip_longest
from pathlib import Path

import numpy as np

from bench.real_systems import SYSTEMS, Problem, tokens_to_reach
from evolog.intervals import bootstrap, paired
from evolog.text import normalise

SAMPLES = 3
COMPARED = ("reflect", "prompt", "adas", "gepa", "nearest")


def banking77(data):
    intents = json.loads((data / "banking77/categories.json").read_text())[:12]
    rows = [row for name in ("train", "test") for row in _csv(data / f"banking77/{name}.csv")]
    pairs = [(row["text"], row["category"]) for row in rows if row["category"] in intents]
    return _classification("customer's message", pairs)


def symptom2disease(data):
    rows = _csv(data / "symptom2disease/Symptom2Disease.csv")
    return _classification("patient's symptoms", [(row["text"], row["label"]) for row in rows])


def gsm8k(data):
    """The 360 shortest problems, which a small model has a chance at, with worked answers."""
    rows = map(json.loads, (data / "gsm8k/test.jsonl").read_text("utf-8").splitlines())
    pairs = [(row["question"], re.sub("<<.*?>>", "", row["answer"])) for row in rows]
    pairs.sort(key=lambda pair: len("".join(pair)))
    return "Solve the problem in a few short steps, and end with the number.", (), pairs[:360]


# Each task's loader, its rows to search on and to test, and the solver's token cap.
TASKS = {
    "banking77": (banking77, 240, 180, 64),
    "symptom2disease": (symptom2disease, 48, 48, 64),
    "gsm8k": (gsm8k, 24, 36, 256),
}


def measure(*flags):
    options = _parser().parse_args(flags)
    folder, data = options.out / f"sample-{options.sample}", os.environ.get("EVOLOG_DATA")
    if options.solver and options.proposer and data:
        for task in options.tasks:
            _run(problem_of(task, Path(data), options), options, folder / task)
    else:
        print("  Skipped: it needs --solver URL MODEL, --proposer URL MODEL and EVOLOG_DATA.")
    for task in options.tasks:
        _print_table(task, _results(folder / task))
    return {}


def _parser():
    parser = argparse.ArgumentParser("python -m bench real", description=__doc__)
    add = parser.add_argument
    add("--solver", nargs=2, metavar=("URL", "MODEL"), help="its key is OPENAI_API_KEY")
    add("--proposer", nargs=2, metavar=("URL", "MODEL"), help="its key is PROPOSER_API_KEY")
    add("--out", type=Path, default=Path("runs/real"))
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--systems", nargs="+", choices=SYSTEMS, default=COMPARED)
    add("--small", nargs=3, metavar=("URL", "MODEL", "SIZE"), help="SIZE is against the solver's")
    add("--sample", type=int, choices=range(SAMPLES), default=0, help="samples share no row")
    add("--rows", type=int, nargs=2, metavar=("SEARCH", "TEST"), help="in place of each task's")
    add("--max-tokens", type=int, help="in place of each task's cap on the solver's replies")
    add("--candidates", type=int, default=3, help="proposals in each of evolog's searches")
    add("--task-calls", type=int, default=3, help="most solver calls in an episode")
    add("--metric-calls", type=int, help="GEPA's budget; by default, 10 for every 3 search rows")
    add("--concurrency", type=int, default=4)
    add("--timeout", type=float, default=3600, help="seconds to wait for a reply")
    return parser


def problem_of(task, data, options):
    load, *sizes, max_tokens = TASKS[task]
    searched, tested = options.rows or sizes
    prompt, labels, pairs = load(data)
    pairs = list({normalise(text): (text.strip(), answer) for text, answer in pairs}.values())
    random.Random(0).shuffle(pairs)
    strata = [[pair for pair in pairs if pair[1] == label] for label in labels] or [pairs]
    # A row's sample, and the end of it that it is taken from, never depend on the sizes.
    shares = [stratum[options.sample :: SAMPLES] for stratum in strata]
    search, test = _in_turn([share[::-1] for share in shares])[:searched], _in_turn(shares)[:tested]
    if len({*search, *test}) < searched + tested:
        raise SystemExit(f"A sample of {task} has too few rows for that. Lower --rows.")
    rows = [{"prompt": text, "answer": answer} for text, answer in search + test]
    cap = options.max_tokens or max_tokens
    return Problem(options.solver[1], cap, prompt, labels, rows[:searched], rows[searched:])


def _run(problem, options, folder):
    folder.mkdir(parents=True, exist_ok=True)
    record, text = folder / "problem.json", json.dumps(vars(problem))
    if not record.exists():
        _write(record, text)
    elif record.read_text() != text:
        raise SystemExit(f"{folder} holds runs on other rows, cap or solver. Give another --out.")
    for system in options.systems:
        if system not in _results(folder):
            result = SYSTEMS[system](problem, options, folder / system)
            _write(folder / system / "result.json", json.dumps(result))
    results = _results(folder)
    for system in ("reflect", "prompt"):
        if {system, "gepa"} <= results.keys() and "to_reach_gepa" not in results[system]:
            goal = np.mean(list(results["gepa"]["scores"].values()))
            reached = {"to_reach_gepa": tokens_to_reach(goal, problem, options, folder / system)}
            _write(folder / system / "result.json", json.dumps(results[system] | reached))


def _print_table(task, results):
    line = "  {:<16}{:>5}{:>23}{:>15}{:>15}{:>16}{:>26}{:>19}".format
    if results:
        tokens = ("tokens a task", "search: solver", "and proposer")
        print(line(task, "rows", "test", *tokens, "reflect less this", "to reach GEPA"))
    for system, result in results.items():
        scores, lead, reached = result["scores"], "", ""
        mean, low, high = bootstrap(np.array(list(scores.values())), np.arange(len(scores)), 0)
        if system != "reflect" and "reflect" in results:
            ours = results["reflect"]["scores"]
            gaps = np.array([ours[row] - scores[row] for row in ours if row in scores])
            lead = "{:+.3f} ({:+.3f}, {:+.3f})".format(*paired(gaps, np.arange(len(gaps)), 1))
        if "to_reach_gepa" in result:
            spent, gepa = result["to_reach_gepa"], results["gepa"]
            whole = gepa["solver"] + gepa["proposer"]
            reached = "never" if spent is None else f"{spent:,} ({spent / whole:.0%})"
        tokens = (f"{result[name]:,.0f}" for name in ("tokens_a_task", "solver", "proposer"))
        test = f"{mean:.3f} ({low:.3f}, {high:.3f})"
        print(line(f"  {system}", len(scores), test, *tokens, lead, reached))


def _classification(what, pairs):
    labels = tuple(sorted({label for _, label in pairs}))
    prompt = f"Classify the {what} as one of: {', '.join(labels)}. Reply with the label only."
    return prompt, labels, pairs


def _in_turn(strata):
    return [pair for turn in zip_longest(*strata) for pair in turn if pair]


def _csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _results(folder):
    paths = {system: folder / system / "result.json" for system in SYSTEMS}
    return {system: json.loads(path.read_text()) for system, path in paths.items() if path.exists()}


def _write(path, text):
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(text)
    draft.replace(path)
