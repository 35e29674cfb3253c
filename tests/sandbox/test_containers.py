"""Jobs in real containers, which use no Landlock even where the kernel has it."""

import asyncio
import socket
import subprocess
import sys

import pytest

from evolog.errors import BadInput, Paused
from evolog.options import Conditions
from evolog.sandbox import container_launcher
from evolog.sandbox.backends import open_confinement, require_backend
from evolog.sandbox.jail import landlock
from tests.sandbox.images import containers, local_image, podman
from tests.sandbox.jobs import bash, python
from tests.support.runs import cli, read
from tests.support.sums import fenced, write_tasks

CONTAINED = Conditions(sandbox="container")


@pytest.fixture(scope="module")
def image():
    with local_image(python=True) as image, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOLOG_SANDBOX_IMAGE", image)
        patch.setenv("OPENAI_API_KEY", "sk-needle")
        patch.setenv("HTTPS_PROXY", "http://needle@127.0.0.1")
        yield image


@pytest.fixture
def confinement(runner, image):
    confinement = open_confinement(CONTAINED)
    yield confinement
    runner.run(confinement.__aexit__())


def test_a_job_gets_its_files_its_input_and_the_model(run, image):
    async def llm(prompts, temperature, max_tokens):
        return [prompt.upper() for prompt in prompts]

    source = "def f(n):\n    print(input())\n    return [n + 1, llm(open('a/b').read())[-3:]]"
    job = python(source, function="f", arguments=[1], stdin="in", files={"a/b": "abc" * 10**6})
    done = run(job, llm)
    assert (done.value, done.stdout, done.error) == ([2, "ABC"], "in\n", None)


def test_jobs_take_turns_in_a_container_and_find_nothing_of_each_other(run, image):
    first = bash("mkdir d; cp secret d; setsid sleep 60 & exit 1", files={"secret": "needle" * 9})
    assert run(first).exit_code == 1
    used = containers(image)
    source = """
import os, re
def f():
    found = False
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for line in open("/proc/self/maps").readlines():
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            if " rw" in line and end - start < 1 << 24:
                held = os.pread(memory.fileno(), end - start, start)
                found = found or bool(re.search(b"(needle){9}", held))
    return [os.listdir(), sum(map(str.isdecimal, os.listdir("/proc"))), found]"""
    # The first process, the warm one, the supervisor and the job.
    assert run(python(source, function="f")).value == [[], 4, False]
    assert run(python(source, function="f", files=first.files)).value == [["secret"], 4, True]
    assert containers(image) == used != []


@pytest.mark.parametrize("script", ["touch /dev/mqueue/a", "mkdir d; touch d/a; chmod 500 d"])
def test_a_container_with_anything_left_in_it_is_not_used_again(run, image, script):
    run(python(f"import os; os.system({script!r})"))
    assert containers(image) == []


def test_an_idle_container_gives_way_or_is_replaced(runner, image):
    async def scenario():
        async with open_confinement(Conditions(sandbox="container", max_containers=2)) as box:
            for memory_mb in (100, 200, 300):
                await box.run(bash(":", memory_mb=memory_mb))
            assert len(containers(image)) == 2
            podman("rm", "--force", "--time=0", *containers(image))
            while not all(guest.gone for guest in box.leases.idle):
                await asyncio.sleep(0.01)
            assert (await box.run(bash(":", memory_mb=300))).error is None

    runner.run(asyncio.wait_for(scenario(), 60))
    assert containers(image) == []


def test_a_job_has_no_key_network_or_outside_file(run, tmp_path):
    (tmp_path / "secret").write_text("needle")
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"""
import glob, os, socket
def attempt(action):
    try:
        return action()
    except OSError:
        return "refused"
def f():
    return {{
        "own": [dict(os.environ), open("/proc/self/environ").read()],
        "network": attempt(lambda: str(socket.create_connection({server.getsockname()}))),
        "read": attempt(lambda: open("{tmp_path}/secret").read()),
        "write": attempt(lambda: str(open("/tmp/x", "w"))),
        "shared": attempt(lambda: str(open("/dev/shm/x", "w"))),
        "supervisor": attempt(lambda: str(open(f"/proc/{{os.getppid()}}/mem", "rb"))),
        "stream": attempt(lambda: str(open("/proc/1/fd/1", "wb"))),
        "signal": attempt(lambda: os.kill(os.getppid(), 9)),
    }}"""
        found = run(python(source, function="f")).value
    assert "needle" not in str(found.pop("own"))
    assert set(found.values()) == {"refused"}, found


@pytest.mark.parametrize(
    ("job", "limit"),
    [
        (python("while True: pass", timeout_s=0.2), "time"),
        (python("b = bytearray(200 << 20)", memory_mb=64), "memory"),
        (bash("for _ in {1..20}; do sleep 9 & done; wait", processes=8), "processes"),
        (bash("for n in {1..9}; do head -c 900000 /dev/zero > $n; done", disk_mb=1), "disk"),
        (python("while True: print('x' * 999)", output_kb=8), "output"),
    ],
)
def test_the_limits_are_the_same(run, job, limit):
    assert run(job).limit == limit


def test_checks_share_a_folder_and_pairs_do_not(runner, confinement):
    done = runner.run(confinement.run_and_check(bash("echo hi > a; chmod +x a"), bash("cat a")))
    assert [execution.stdout for execution in done] == ["", "hi\n"]
    client = python("print(exchange(b'2'))", files={"tests.py": ""})
    server = python("import os; exchange(exchange(b'') * 2); print(os.listdir())")
    done = runner.run(confinement.run_pair(client, server))
    assert [execution.stdout for execution in done] == ["b'22'\n", "[]\n"]
    asked, _ = runner.run(confinement.run_pair(client, python("exchange(b'')")))
    assert asked is None  # It was still waiting, and its container goes on without it.
    assert len(confinement.leases.idle) == 3
    assert runner.run(confinement.run_pair(client, server)) == done


def test_containers_are_bounded_and_go_when_cancelled(image):
    async def scenario():
        asked = asyncio.Queue()

        async def llm(*_):
            asked.put_nowait(None)
            await asyncio.Event().wait()

        async with open_confinement(Conditions(sandbox="container", max_containers=2)) as box:
            jobs = [asyncio.create_task(box.run(python("llm('?')"), llm)) for _ in range(4)]
            await asked.get(), await asked.get()
            await asyncio.sleep(0.3)
            assert len(containers(image)) == 2
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)
            assert containers(image) == []

    asyncio.run(scenario())


def test_a_container_that_is_taken_away_pauses(run, image):
    async def llm(*_):
        podman("rm", "--force", "--time=0", *containers(image))
        return [""]

    with pytest.raises(Paused, match="podman run"):
        run(python("llm('?')"), llm)


@pytest.mark.parametrize(
    ("option", "job", "cause"),
    [
        ("--memory=", python("x = b'x' * (300 << 20)"), "ran out of memory"),
        ("--memory=", bash("head -c 300000000 /dev/zero | tail; true"), "ran out of memory"),
        ("--tmpfs=", bash("head -c 9000000 /dev/zero > a"), "is full"),
    ],
)
def test_a_machine_that_runs_short_is_not_the_jobs_fault(
    run, monkeypatch, tmp_path, option, job, cause
):
    """A container that is too small stands in for the machine."""
    less = {
        "--memory=": ["--memory=100m", "--memory-swap=100m"],
        "--tmpfs=": ["--tmpfs=/scratch:mode=1777,size=4m"],
    }[option]
    usual = container_launcher._options

    def options(*given):
        return [word for word in usual(*given) if not word.startswith(option[:-1])] + less

    monkeypatch.setattr(container_launcher, "_options", options)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Paused, match=cause):
        run(job)
    assert list(tmp_path.iterdir()) == []  # Podman notes a lack of memory in its working directory.


def test_without_landlock_a_run_uses_containers_by_itself(image, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    tasks = [{"prompt": "Write where().", "answer": "assert where() == '/scratch'[::-1]"}]
    endpoint = serve(lambda _: fenced("import os\ndef where(): return os.getcwd()[::-1]"))
    (tmp_path / "p.py").write_text("async def solve(task):\n    return await ask(task.prompt)")
    options = {"program": tmp_path / "p.py", "test": write_tasks(tmp_path / "t.jsonl", tasks)}
    out = tmp_path / "run"
    cli("evaluate", **options, grader="python", model="m", base_url=endpoint.url, out=out)
    assert read(out)["score"] == 1
    assert containers(image) == []


def test_a_missing_image_is_refused(image, monkeypatch):
    monkeypatch.setenv("EVOLOG_SANDBOX_IMAGE", "localhost/evolog-absent")
    with pytest.raises(BadInput, match="no image localhost/evolog-absent"):
        require_backend(CONTAINED)


def test_with_neither_landlock_nor_an_engine_both_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r"Podman or Docker.*Linux 5\.13"):
        require_backend(Conditions())


def test_the_sandbox_imports_without_what_only_linux_has():
    source = """
import asyncio, importlib, os, pkgutil, socket, sys
import evolog.sandbox
for name in "sched_getaffinity memfd_create pipe2 O_PATH pidfd_open".split():
    vars(os).pop(name, None)
del socket.MSG_NOSIGNAL
for module in pkgutil.walk_packages(evolog.sandbox.__path__, "evolog.sandbox."):
    importlib.import_module(module.name)
sys.platform = "darwin"
evolog.sandbox.confined.Confinement()
assert evolog.sandbox.confined.needs_containers("auto")
"""
    subprocess.run([sys.executable, "-c", source], check=True)
