"""Jobs on a real Dask scheduler and worker processes, all on loopback."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from evolog.errors import BadInput, Paused
from evolog.options import Conditions
from evolog.sandbox.backends import open_confinement, require_backend
from tests.sandbox.jobs import bash, python
from tests.support.runs import MODELS, artifacts, cli, events, read
from tests.support.sums import fenced
from tests.tasks.test_problems import packing

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
psutil = pytest.importorskip("psutil")

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.workers = []
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.02)
        self.address = json.loads(file.read_text())["address"]

    def grow_to(self, count):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", self.address, "--nthreads=1", "--no-nanny"))
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)

    def busy(self):
        """The workers that have a job: below the warm parent are its supervisor and itself."""
        alive = [worker for worker in self.workers if worker.poll() is None]
        return [w for w in alive if len(psutil.Process(w.pid).children(recursive=True)) > 2]

    def _start(self, role, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *LOOPBACK],
            env={"PATH": os.environ["PATH"], "TMPDIR": str(self.folder)},
            stderr=subprocess.DEVNULL,
            cwd=self.folder,
        )


def kill(*processes):
    for process in processes:
        process.send_signal(signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The tests share it, and the last one ends its scheduler."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    kill(*cluster.workers, cluster.scheduler)


def on(cluster, work, **conditions):
    async def run():
        async with open_confinement(Conditions(scheduler=cluster.address, **conditions)) as box:
            return await asyncio.wait_for(work(box), 60)

    return asyncio.run(run())


def test_a_cluster_without_workers_is_refused_and_then_pauses(cluster):
    with pytest.raises(BadInput, match="has no worker"):
        require_backend(Conditions(scheduler=cluster.address))
    with pytest.raises(Paused, match="no worker"):
        on(cluster, lambda box: box.run(bash(":")), outage_timeout=0.5)


def test_an_address_without_a_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("evolog.sandbox.cluster._CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "what://127.0.0.1"):
            with pytest.raises(BadInput, match="No Dask scheduler answers"):
                require_backend(Conditions(scheduler=address))


SOLUTION = """import time
def solve(name, items, **_):
    size = int(llm(f"How many to a bin in {{name}}, at skill {}?"))
    time.sleep(0.1)
    llm("Anything else?")
    return {{"bins": [list(items)[n:n + size] for n in range(0, len(items), size)]}}"""


def test_a_search_that_loses_a_worker_gives_the_artifacts_of_a_local_one(cluster, serve, tmp_path):
    packing(tmp_path / "co", "def get_dev(): return {'a.txt': [0], 'b.txt': [0]}")
    killed = []

    def script(call, deadly=False):
        if deadly and not killed and call.prompt == "Anything else?":
            killed.append(cluster.busy()[0])  # It holds a job that has had one reply already.
            kill(*killed)
        if call.prompt.startswith("You are Omega"):
            hook = 'additional_context = "Fill them."'
            return fenced("Use fewer.", "rationale") + fenced(hook, "pre_process")
        if call.prompt.startswith("How many"):
            return call.prompt[-2]
        return fenced(SOLUTION.format(5 if "Fill them." in call.text else 1))

    cluster.grow_to(2)
    here, there = serve(script), serve(lambda call: script(call, deadly=True))
    options = {**MODELS, "method": "metan", "candidates": 1, "data": tmp_path / "co"}
    cli("search", "--yes", "co-bench", **options, base_url=here.url, out=tmp_path / "here")
    options["scheduler"] = cluster.address
    cli("search", "--yes", "co-bench", **options, base_url=there.url, out=tmp_path / "there")
    assert len(killed) == 1
    assert artifacts(tmp_path / "there") == artifacts(tmp_path / "here")
    assert sorted(there.prompts("solver")) == sorted(here.prompts("solver"))
    summary = read(tmp_path / "there")
    assert summary["best"]["validation"] > summary["baseline"]["validation"] > 0
    assert {e["outcome"] for e in events(tmp_path / "there", "episode_finished")} == {"scored"}


def test_a_worker_that_joins_is_used_and_one_that_dies_at_work_is_not_missed(cluster):
    async def work(box):
        jobs = [asyncio.create_task(box.run(bash(f"sleep 0.4; echo {n}"))) for n in range(3)]
        while len(cluster.busy()) < 2:
            if jobs[-3].done():
                jobs.append(asyncio.create_task(box.run(bash(f"sleep 0.4; echo {len(jobs)}"))))
            await asyncio.sleep(0.01)
        kill(cluster.workers[-1])
        return [int(done.stdout) for done in await asyncio.gather(*jobs)]

    async def growing(box):
        await box.run(bash(":"))
        return (await asyncio.gather(work(box), asyncio.to_thread(cluster.grow_to, 2)))[0]

    cluster.grow_to(1)
    printed = on(cluster, growing)
    assert printed == list(range(len(printed)))


def test_every_kind_of_job_runs_there_and_no_key_goes_along(cluster, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-needle")

    async def llm(prompts, temperature, max_tokens):
        raise ValueError("over the cap")

    async def work(box):
        checked = await box.run_and_check(bash("env > a"), bash("cat a"))
        paired = await box.run_pair(
            python("exchange(b'1')"), python("exchange(b''); llm('?')"), llm
        )
        return checked, paired

    cluster.grow_to(1)
    (_, check), (asked, served) = on(cluster, work)
    assert "PATH=" in check.stdout
    assert "needle" not in check.stdout
    assert (asked, served.error) == (None, "exit code 1: ValueError: over the cap")
    with distributed.Client(cluster.address, set_as_default=False) as client:
        assert "needle" not in str(client.run(lambda: dict(os.environ)))


def test_a_lost_scheduler_pauses_the_run(cluster, serve, tmp_path):
    def script(call):
        if call.prompt == "Anything else?" and cluster.scheduler.poll() is None:
            kill(cluster.scheduler)
        return "1" if call.prompt.startswith("How many") else fenced(SOLUTION.format(1))

    cluster.grow_to(1)
    packing(tmp_path / "co")
    out = tmp_path / "run"
    options = {**MODELS, "method": "metan", "candidates": 0, "base_url": serve(script).url}
    paused = cli(
        "search", "--yes", tmp_path / "co", **options, scheduler=cluster.address, out=out, status=3
    )
    assert "Dask cluster" in paused.output
    assert events(out, "episode_finished") == []
    cli("resume", out, scheduler="")
    assert read(out)["best"]["validation"] == pytest.approx(0.95)
