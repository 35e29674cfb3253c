"""How long each query takes, from process start to exit, on a log of a million events.

The log is synthetic: its replies and scores are made up, and only its shape is a real run's.
Run `python -m bench.queries [FOLDER]`. A folder keeps the logs for the next time.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean, median

from bench import command
from evolog.canonical import digest
from evolog.engine.journal import Journal
from evolog.events import decisions as d
from evolog.events.candidates import Candidate, Design, Layer
from evolog.events.effects import CallAnswered, CallStarted, EpisodeFinished, Phase, Usage
from evolog.events.lifecycle import LOGIC_VERSION, ConditionsSet, RunStarted, TasksLoaded
from evolog.events.models import Role
from evolog.events.tasks import GraderSpec, Suite, Task
from evolog.log.format import LOG_NAME
from evolog.log.reader import Log
from evolog.log.writer import LogWriter
from evolog.options import Settings
from evolog.projections.setup import Setup

QUERIES = {
    "status": ["status"],
    "archive": ["archive"],
    "archive_json": ["archive", "--json"],
    "tree": ["tree"],
    "tree_graphml": ["tree", "--format", "graphml"],
    "lineage": ["lineage"],
    "stack": ["stack"],
    "show": ["show"],
    "why": ["why", "--calls"],
    "diff": ["diff"],
    "failures": ["failures", "--calls"],
    "cost": ["cost"],
    "cost_at": ["cost", "--at", "509999"],
    "events": ["events"],
    "events_type": ["events", "--type", "call_failed"],  # There is none, so it reads them all.
    "events_candidate": ["events", "--candidate", "baseline"],
    "sql": ["sql", "SELECT name, score FROM candidates ORDER BY score DESC LIMIT 10"],
    "sql_episodes": ["sql", "SELECT task_id, avg(score) FROM episodes GROUP BY 1"],
    "sql_calls": ["sql", "SELECT role, sum(cost_usd) FROM calls GROUP BY 1"],
}
_WORDS = "check each step of the sum and then carry digits with care before you answer".split()  # noqa: SIM905
_CALL_USD = 0.0001


def build_log(folder: Path, candidates: int = 1000, tasks: int = 333) -> Path:
    """A finished run in which every candidate met every task: three events for each episode."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(LogWriter(folder / LOG_NAME)) as writer, Log(folder) as log:
        writer.append(_started(candidates))
        writer.commit_now()
        run = _SyntheticRun(Journal(Setup.of(log), writer), tasks)
        run.start()
        for number in range(candidates):
            run.add_candidate(number)
            writer.commit_now()
        run.finish()
    return folder


def _started(candidates: int) -> RunStarted:
    settings = Settings(method="metan", model="synthetic", candidates=candidates - 1)
    return RunStarted(
        release="0",
        logic_version=LOGIC_VERSION,
        mode="search",
        settings=settings.stored(),
        models=settings.cast(proposer=True, judge=False),
        rules=settings.rules(),
        suite=Suite(name="sums", grader=GraderSpec(name="number")),
    )


class _SyntheticRun:
    def __init__(self, journal: Journal, count: int) -> None:
        self._journal, self._archive, self._decide = journal, journal.archive, journal.decide
        self._random = random.Random(0)
        tasks = [
            Task(id=f"t{n}", prompt=f"{self._words(40)}. What is {n} + 7?", answer=str(n + 7))
            for n in range(count + count // 2)
        ]
        self._validation, self._test = tasks[:count], tasks[count:]
        self._skills: dict[str, float] = {}
        self._solved: set[str] = set()

    def start(self) -> None:
        self._journal.record(TasksLoaded(tasks=(*self._validation, *self._test)))
        self._journal.record(ConditionsSet(logic_version=LOGIC_VERSION, conditions={}, prices={}))
        validation, test = (tuple(t.id for t in part) for part in (self._validation, self._test))
        self._decide(d.TasksSplit(train=(), validation=validation, test=test))

    def add_candidate(self, number: int) -> None:
        name = digest(number)
        candidate = Candidate(program="async def solve(task):\n    return await ask(task.prompt)\n")
        origin, skill = None, 0.4
        if number:
            parent = self._random.choice(list(self._archive.entries.values()))
            hook = f'additional_context = "{self._words(60)}"'
            layers = (*parent.candidate.layers, Layer(rationale=self._words(20), pre_process=hook))
            candidate = candidate.model_copy(update={"layers": layers})
            key = self._call(f"p{number}", "proposer", "search", None, self._words(600), hook)
            origin = d.Origin(
                number=number,
                generation=number,
                parent_id=parent.id,
                shown=(parent.id,),
                calls=(key,),
            )
            skill = self._skills[parent.id] + self._random.gauss(0.015, 0.03)
        self._skills[name] = skill
        design = Design(name=f"Stack {number}", rationale=self._words(20), candidate=candidate)
        self._decide(d.CandidateProposed(candidate_id=name, design=design, origin=origin))
        self._race(name)
        if not number:
            self._decide(d.BaselineChosen(candidate_id=name))

    def finish(self) -> None:
        best, baseline = self._archive.best, self._archive.baseline
        assert best and baseline
        self._decide(d.SearchStopped(reason="candidates"))
        self._decide(d.WinnerSelected(candidate_id=best.id))
        means = {
            name: self._play(name, self._test, "test") for name in {best.id: 0, baseline.id: 0}
        }
        scores = {
            name: d.TestScore(**_around(mean), failed=0, unusable=0) for name, mean in means.items()
        }
        lift = d.Lift(**_around(means[best.id] - means[baseline.id]))
        self._decide(d.CandidatesTested(scores=scores, lift=lift))
        self._decide(d.RunFinished())
        self._journal.save_snapshot()

    def _race(self, name: str) -> None:
        mean, count = self._play(name, self._validation, "search"), len(self._validation)
        tokens = 120 + 60 * len(self._archive.entries[name].candidate.layers)
        standing = d.Standing(
            candidate_id=name,
            episodes=count,
            tasks=count,
            **_around(mean),
            estimate=mean,
            failed=0,
            unusable=0,
            calls_per_task=1,
            tokens_per_task=tokens,
            cost_per_task_usd=round(_CALL_USD * tokens / 120, 9),
        )
        means = {name: mean}
        if leader := self._archive.best:
            means = {leader.id: leader.estimate, name: mean}
        first, *others = sorted(means, key=lambda other: -means[other])
        verdicts = [d.Verdict(candidate_id=first, state="leading")] + [
            d.Verdict(
                candidate_id=other,
                state="beaten",
                rival_id=first,
                gap=means[other] - means[first],
                gap_error=0,
            )
            for other in others
        ]
        oracle = len(self._solved) / count
        self._decide(
            d.StepRaced(
                standings=(standing,), verdicts=tuple(verdicts), leader_id=first, oracle=oracle
            )
        )

    def _play(self, name: str, tasks: list[Task], phase: Phase) -> float:
        scores = []
        for task in tasks:
            right = self._random.random() < self._skills[name]
            reply = f"Adding them. Answer: {int(task.answer) + (not right)}"
            key = self._call(f"0:{task.id}", "solver", phase, name, task.prompt, reply)
            episode = EpisodeFinished(
                candidate_id=name,
                task_id=task.id,
                repeat=0,
                purpose="test" if phase == "test" else "validation",
                outcome="scored",
                score=right,
                result=self._journal.store(reply),
                calls=(key,),
                tokens=120,
                cost_usd=_CALL_USD,
            )
            self._journal.record(episode)
            self._solved.update([task.id] * right)
            scores.append(right)
        return fmean(scores)

    def _call(
        self, place: str, role: Role, phase: Phase, name: str | None, prompt: str, reply: str
    ) -> str:
        key, store = f"c:{place}:{name or digest(place)}.0", self._journal.store
        started = CallStarted(
            key=key,
            role=role,
            phase=phase,
            candidate_id=name,
            model="synthetic",
            messages=(("user", store(prompt)),),
            options=store("{}"),
            reserved_usd=0.005,
        )
        usage = Usage(input_tokens=100, output_tokens=20)
        self._journal.record(started)
        self._journal.record(
            CallAnswered(key=key, text=store(reply), usage=usage, cost_usd=_CALL_USD)
        )
        return key

    def _words(self, count: int) -> str:
        return " ".join(self._random.choices(_WORDS, k=count))


def _around(mean: float) -> dict[str, float]:
    return {"mean": mean, "low": mean - 0.05, "high": mean + 0.05}


@contextmanager
def logs(folder: Path | None) -> Iterator[tuple[Path, Path]]:
    """The run of a million events, and an ordinary one."""
    with tempfile.TemporaryDirectory() as scratch:
        large, ordinary = ((folder or Path(scratch)) / name for name in ("large", "ordinary"))
        if not large.exists():
            build_log(large)
            build_log(ordinary, candidates=20, tasks=100)
        yield large, ordinary


def measure(folder: Path | None = None) -> dict[str, float]:
    """Seconds of processor time for each command: the median of five runs, but one of export."""
    with logs(folder) as (large, ordinary), tempfile.TemporaryDirectory() as out:
        commands = {name: [verb, large, *rest] for name, (verb, *rest) in QUERIES.items()}
        commands |= {"ordinary_status": ["status", ordinary], "help": ["--help"]}
        figures = {
            f"{name}_s": median(command.run(*words).cpu_s for _ in range(5))
            for name, words in commands.items()
        }
        figures["export_s"] = command.run("export", large, out=out).cpu_s
        figures["export_mb"] = sum(path.stat().st_size for path in Path(out).rglob("*")) / 1e6
        return figures


if __name__ == "__main__":
    for figure, value in measure(*map(Path, sys.argv[1:2])).items():
        print(f"{figure:<22}{value:.3f}")
