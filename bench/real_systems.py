"""The systems that `bench.real` compares. evolog runs and grades the test of every one."""

import asyncio
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import evolog
from evolog.events.candidates import Bundle
from evolog.events.tasks import GraderSpec
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.bundle import bundle_of
from evolog.projections.setup import Setup
from evolog.tasks.graders import make_grader

PROPOSER_MAX_TOKENS = 16_000
GREEDY = {"temperature": 0}


@dataclass
class Problem:
    """What every system is given."""

    model: str
    max_tokens: int
    prompt: str
    labels: tuple[str, ...]
    search: list[dict[str, str]]
    test: list[dict[str, str]]

    @property
    def grader(self):
        return GraderSpec(name="labels" if self.labels else "number", labels=self.labels)


def search(method, problem, options, folder, settings=None, **conditions):
    """One of evolog's methods, or with none, its search of one prompt."""
    start = folder / "start.py"
    folder.mkdir(exist_ok=True)
    start.write_text(_program(problem.prompt))
    programs = {"method": method, "start": start, "task_calls": options.task_calls}
    begin = partial(
        evolog.search,
        problem.search,
        test=problem.test,
        grader=problem.grader.name,
        model=problem.model,
        model_options=GREEDY,
        max_tokens=problem.max_tokens,
        proposer_model=options.proposer[1],
        proposer_options={},
        proposer_max_tokens=PROPOSER_MAX_TOKENS,
        candidates=options.candidates,
        **(programs if method else {"prompts": {"system": problem.prompt}}),
        **(settings or {}),
    )
    conditions["proposer_base_url"] = options.proposer[0]
    run = _finish(begin, folder / "run", options, **conditions)
    return _tested(run) | _search_tokens(run)


def cost(problem, options, folder):
    """reflect under the cost objective, with a second, smaller solver. Prices go by size."""
    if not options.small:
        raise SystemExit("The system `cost` needs --small URL MODEL SIZE.")
    url, small, size = options.small
    more = {"models": [problem.model, small], "objective": "cost", "within": 0.02}
    prices = {problem.model: (1, 1), small: (float(size),) * 2}
    urls = [options.solver[0], f"{small}={url}"]
    return search("reflect", problem, options, folder, more, price=prices, base_url=urls)


def nearest(problem, options, folder):
    program = _program(problem.prompt, ", history=examples(4, near=task.prompt)")
    bundle = _bundle(problem, program, problem.search)
    return _evaluate(bundle, problem, options, folder / "run") | {"solver": 0, "proposer": 0}


def gepa(problem, options, folder):
    """GEPA's default adapter, reflecting on half of the rows and choosing on the other half."""
    from gepa import optimize
    from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult

    folder.mkdir(exist_ok=True)
    replies, grader = _Replies(folder / "replies.db", options.timeout), make_grader(problem.grader)
    solve = partial(replies.get, "solver", *options.solver, max_tokens=problem.max_tokens, **GREEDY)

    def grade(row, reply):
        task = evolog.Task(id="row", prompt=row["input"], answer=row["answer"])
        score = asyncio.run(grader.grade(task, reply, None)).score
        verdict = "Right." if score == 1 else "Wrong."
        if reply.endswith(_Replies.CUT_OFF):  # As evolog scores it.
            score, verdict = 0.0, f"Wrong: a reply must end within {problem.max_tokens} tokens."
        return EvaluationResult(score, f"{verdict} The right answer is: {row['answer']}")

    class Adapter(DefaultAdapter):
        def evaluate(self, batch, candidate, capture_traces=False):
            # The default adapter asks for one reply at a time, so fetch them together first.
            system = {"role": "system", "content": candidate["system"]}
            texts = dict.fromkeys(row["input"] for row in batch)
            with ThreadPoolExecutor(options.concurrency) as pool:
                list(pool.map(solve, [[system, {"role": "user", "content": t}] for t in texts]))
            return super().evaluate(batch, candidate, capture_traces)

    def reflect(text):
        messages = [{"role": "user", "content": text}]
        return replies.get("proposer", *options.proposer, messages)

    rows = [{"input": row["prompt"], "answer": row["answer"]} for row in problem.search]
    found = optimize(
        {"system": problem.prompt},
        trainset=rows[: len(rows) // 2],
        valset=rows[len(rows) // 2 :],
        adapter=Adapter(solve, grade),
        reflection_lm=reflect,
        max_metric_calls=options.metric_calls or len(rows) * 10 // 3,
    )
    prompt = found.best_candidate["system"]
    tested = _evaluate(_bundle(problem, _program(prompt)), problem, options, folder / "run")
    return tested | replies.tokens() | {"prompt": prompt}


SYSTEMS = {
    "reflect": partial(search, "reflect"),
    "prompt": partial(search, None),
    "adas": partial(search, "adas"),
    "mflow": partial(search, "mflow"),
    "metan": partial(search, "metan"),
    "gepa": gepa,
    "nearest": nearest,
    "cost": cost,
}


def tokens_to_reach(goal, problem, options, folder):
    """What a search had spent when its leader first had a test score of `goal`, if it ever did."""
    run = evolog.open_run(folder / "run")
    scores = dict(run.sql("SELECT id, test FROM candidates WHERE test IS NOT NULL").rows)
    for (seq,) in run.sql("SELECT DISTINCT seq FROM standings ORDER BY seq", limit=10**6).rows:
        with Log(run.folder, seq) as log:
            archive = Archive.of(log)
            leader = bundle_of(Setup.of(log), archive, archive.best)
        if leader.id not in scores:
            tested = _evaluate(leader, problem, options, folder / f"leader-{leader.id[:12]}")
            scores[leader.id] = fmean(tested["scores"].values())
        if scores[leader.id] >= goal - 1e-9:
            return sum(_search_tokens(evolog.open_run(run, at=seq)).values())
    # The winner need not have led any race.
    return sum(_search_tokens(run).values()) if run.summary().score >= goal - 1e-9 else None


class _Replies:
    """GEPA's calls, each paid for once. GEPA is seeded, so a second run retraces the first."""

    CUT_OFF = " [cut off]"

    def __init__(self, path, timeout):
        self._path, self._timeout = path, timeout
        self._sql("CREATE TABLE IF NOT EXISTS calls (role, request PRIMARY KEY, reply, tokens)")

    def get(self, role, url, model, messages, **fields):
        from openai import OpenAI

        request = json.dumps([role, model, messages])
        if kept := self._sql("SELECT reply FROM calls WHERE request = ?", request):
            return kept[0][0]
        key = os.environ.get("OPENAI_API_KEY" if role == "solver" else "PROPOSER_API_KEY", "none")
        try:
            with OpenAI(base_url=url, api_key=key, timeout=self._timeout) as client:
                answer = client.chat.completions.create(model=model, messages=messages, **fields)
        except Exception as error:  # GEPA would carry on, and lose a proposal to the incident.
            raise SystemExit(f"The {role} failed, so run this again to go on: {error}") from None
        choice = answer.choices[0]
        tokens = answer.usage.prompt_tokens + answer.usage.completion_tokens
        reply = (choice.message.content or "") + self.CUT_OFF * (choice.finish_reason == "length")
        self._sql("INSERT INTO calls VALUES (?, ?, ?, ?)", role, request, reply, tokens)
        return reply

    def tokens(self):
        spent = self._sql("SELECT role, sum(tokens) FROM calls GROUP BY role")
        return {"solver": 0, "proposer": 0} | dict(spent)

    def _sql(self, query, *values):
        with closing(sqlite3.connect(self._path, 60, isolation_level=None)) as connection:
            return connection.execute(query, values).fetchall()


def _program(prompt, more=""):
    return f"async def solve(task):\n    return await ask(task.prompt, system={prompt!r}{more})\n"


def _bundle(problem, program, examples=()):
    return Bundle(
        id="given",
        name="given",
        candidate={"program": program},
        model={"name": problem.model, "max_tokens": problem.max_tokens, "options": GREEDY},
        rules={"task_calls": 1},
        suite={"name": "rows", "grader": problem.grader},
        examples=examples,
    )


def _evaluate(bundle, problem, options, out):
    return _tested(_finish(partial(evolog.evaluate, bundle, problem.test), out, options))


def _finish(begin, out, options, **conditions):
    """Begin a run, or resume the one in `out`."""
    conditions = {"base_url": options.solver[0], "concurrency": options.concurrency} | conditions
    conditions |= {"timeout": options.timeout, "outage_timeout": options.timeout}
    go = partial(evolog.resume, out) if (out / "log.db").exists() else partial(begin, out=out)
    run = go(**conditions)
    if (summary := run.summary()).status != "done":
        raise SystemExit(f"{out} paused, so run this again to go on: {summary.stop_reason}")
    return run


def _tested(run):
    """The winner's score on each test row, by the row's prompt, and its tokens a task."""
    query = f"""
        SELECT prompt, avg(score), avg(tokens) FROM episodes JOIN tasks ON id = task_id
        WHERE part = 'test' AND candidate_id = '{run.summary().best.id}' AND score IS NOT NULL
        GROUP BY prompt"""
    prompts, scores, tokens = zip(*run.sql(query, limit=10**6).rows, strict=True)
    return {"scores": dict(zip(prompts, scores, strict=True)), "tokens_a_task": fmean(tokens)}


def _search_tokens(run):
    query = """
        SELECT role, sum(input_tokens + output_tokens) FROM calls
        WHERE phase NOT IN ('preflight', 'test') GROUP BY role"""
    return {"solver": 0, "proposer": 0} | dict(run.sql(query).rows)
