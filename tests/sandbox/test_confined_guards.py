"""What a job cannot do. Every target is a file, server or process that the test sets up."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

import evolog
from evolog.errors import BadInput, Paused
from evolog.sandbox.confined import Confinement
from evolog.sandbox.jail import landlock, syscalls
from evolog.sandbox.launcher import require_confinement
from tests.sandbox.jobs import bash, python


@pytest.fixture
def outside(tmp_path):
    path = tmp_path / "outside.txt"
    path.write_text("secret")
    return path


@pytest.mark.parametrize(
    "attempt",
    [
        "open(P).read()",
        "open(P, 'a')",
        "open(P + '.new', 'w')",
        "os.open(P, os.O_RDONLY | os.O_TRUNC)",
        "os.listdir(os.path.dirname(P))",
        "os.truncate(P, 0)",
        "os.remove(P)",
        "os.rename(P, 'mine')",
        "os.link(P, 'mine')",
        "os.chmod(P, 0o777)",
        "os.utime(P, (0, 0))",
        "os.setxattr(P, 'user.a', b'b')",
        "os.symlink(P, 'l'); open('l')",
        "os.symlink(P, 'l'); os.chmod('l', 0o777)",
        "os.chmod(os.path.relpath(P), 0o777)",
        "os.chmod(f'/proc/self/fd/{os.open(P, os.O_PATH)}', 0o777)",
        "os.chown(P, 1, 1); open(P)",
    ],
)
def test_outside_files_are_out_of_reach(run, outside, attempt):
    before = outside.stat()
    execution = run(python(f"import os; P = {str(outside)!r}\n{attempt}"))
    assert re.search("PermissionError|cross-device|not supported", execution.error)
    assert outside.stat().st_ctime_ns == before.st_ctime_ns
    assert list(outside.parent.iterdir()) == [outside]


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_no_socket_reaches_a_server(run, tmp_path, monkeypatch, family, kind):
    monkeypatch.chdir(tmp_path)
    with socket.socket(family, kind) as server:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else "s")
        if kind == socket.SOCK_STREAM:
            server.listen()
        address = server.getsockname() if family == socket.AF_INET else str(tmp_path / "s")
        for make in (f"socket({family:d}, {kind:d})", f"socketpair({family:d}, {kind:d})[0]"):
            source = f"import socket; socket.{make}.connect({address!r})"
            assert "PermissionError" in run(python(source)).error


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("os.kill(P, 9)", "ProcessLookupError"),
        ("os.killpg(P, 9)", "ProcessLookupError"),
        ("assert ctypes.CDLL(None).syscall(434, P, 0) > 0, 'no pidfd'", "no pidfd"),
        ("resource.prlimit(P, resource.RLIMIT_CPU, (0, 0))", "ProcessLookupError"),
        ("os.sched_setaffinity(P, {0})", "ProcessLookupError"),
        ("os.setpriority(os.PRIO_PROCESS, P, 19)", "PermissionError"),
        ("fcntl.fcntl(1, fcntl.F_SETOWN, P)", "PermissionError"),
        ("open(f'/proc/{P}/environ')", "PermissionError"),
        ("open(f'/proc/{P}/cmdline')", "PermissionError"),
        ("assert ctypes.CDLL(None).ptrace(16, P, 0, 0) == 0", "AssertionError"),
    ],
)
def test_other_processes_are_out_of_reach(run, attempt, error):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        source = f"import ctypes, fcntl, os, resource; P = {other.pid}\n{attempt}"
        assert error in run(python(source)).error
    assert other.returncode == 0


def test_running_a_program_brings_back_no_privilege(run):
    assert "cannot modify limit" in run(bash("ulimit -Hf unlimited")).error


def test_a_project_around_the_environment_stays_unreadable(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (library,) = tmp_path.glob("lib/*/site-packages")
    paths = [tmp_path, Path(evolog.__file__).parent.parent, Path(pytest.__file__).parent.parent]
    (library / "editable.pth").write_text("\n".join(map(str, paths)))
    (library / "installed.py").write_text("X = 'importable'")
    (tmp_path / ".env").write_text("OPENAI_API_KEY=secret")
    (tmp_path / "bin/activate").write_text("export OPENAI_API_KEY=secret")
    script = f"cat {tmp_path}/.env {tmp_path}/bin/activate; env\n"
    script += "python3 -c 'import installed; print(installed.X)'"
    with start_host(script, tmp_path, tmp_path / "bin/python") as host:
        output = host.stdout.read()
    assert "importable" in output
    assert output.count("Permission denied") == 2
    assert "secret" not in output


def test_libraries_on_pythonpath_are_found_or_the_run_is_refused(tmp_path, monkeypatch):
    """Nix and a cluster's modules install libraries this way."""
    venv.create(tmp_path / "bare", symlinks=True)
    libraries, other = Path(pytest.__file__).parents[1], tmp_path / "other"
    other.symlink_to(libraries)
    check = "from evolog.sandbox.backends import *; require_backend(Conditions())"

    def complaint(folder):
        paths = f"{Path(evolog.__file__).parents[1]}:{folder}"
        monkeypatch.setenv("PYTHONPATH", paths)
        script = "python3 -c 'import numpy'; cat " + evolog.__file__
        words = [tmp_path / "bare/bin/python", "-c", f"{check}\n{HOST}", script]
        done = subprocess.run(words, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert re.search("stderr='cat: [^\\\\]*Permission denied", complaint(libraries))
    assert "BadInput: Jobs cannot import NumPy" in complaint(other)


FORKS = "import os, time\nfor _ in range(40):\n    if not os.fork(): {}\ntime.sleep(60)"
HOLD = (
    "files = [tempfile.TemporaryFile() for _ in range(9)]\nfor f in files: f.write(bytes(500_000))"
)


@pytest.mark.parametrize(
    ("job", "limit"),
    [
        (python("while True: pass", timeout_s=0.2), "time"),
        (bash("trap '' TERM XCPU; sleep 60", timeout_s=0.2), "time"),
        (bash("kill -STOP $$; while :; do /bin/true; done", timeout_s=0.2), "time"),
        (python("bytearray(1 << 30)", memory_mb=100), "memory"),
        (python("import numpy; numpy.ones(1 << 27)", memory_mb=100), "memory"),
        (python(FORKS.format("x = b'x' * 2**23; time.sleep(60)"), memory_mb=100), "memory"),
        (python(FORKS.format("time.sleep(60)"), processes=16), "processes"),
        (python(FORKS.format("os._exit(0)"), processes=16), "processes"),
        (bash("f() { f | f & }; f; sleep 60", processes=16), "processes"),
        (bash("yes"), "output"),
        (bash("yes >&2"), "output"),
        (python("print('x' * 1024)", output_kb=1), "output"),
        (python("def f(): return 'x' * 2000", function="f", output_kb=1), "output"),
        (bash("yes > big; true", disk_mb=1), "disk"),
        (bash("for i in {1..9}; do head -c 500000 /dev/zero > $i; done", disk_mb=1), "disk"),
        (python(f"import tempfile, time\n{HOLD}\ntime.sleep(60)", disk_mb=1), "disk"),
    ],
)
def test_a_limit_stops_the_job(run, job, limit):
    execution = run(job)
    assert execution.limit == limit
    assert execution.exit_code != 0
    assert len(execution.stdout + execution.stderr) <= 1 << 20


def test_work_within_the_limits_is_left_alone(run):
    assert run(bash("for i in {1..60}; do /bin/true; done", processes=8)).error is None
    shared = "import subprocess; x = b'x' * (70 << 20); subprocess.run(['sleep', '0.1'])\n"
    shared += "import os, time; os.fork(); time.sleep(0.1)"
    assert run(python(shared, memory_mb=110)).error is None


def test_a_job_that_kills_itself_is_at_fault(run):
    assert run(bash("kill -9 $$")).exit_code == -signal.SIGKILL


def test_the_watch_goes_on_after_a_wait_for_the_model(run):
    async def llm(*_):
        await asyncio.sleep(0.1)
        return [""]

    job = python("import time; llm(''); time.sleep(0.3)", timeout_s=0.1)
    assert run(job, llm).limit == "time"


def test_a_detached_process_ends_with_its_job(run):
    script = "(setsid bash -c 'echo $$ > pid; exec sleep 60' &)\n"
    script += "until [ -s pid ]; do :; done; cat pid"
    assert not alive(int(run(bash(script)).stdout))


HOST = """
import asyncio, signal, sys
from evolog.sandbox.confined import Confinement, Job

async def main():
    signal.signal(signal.SIGINT, lambda *_: None)
    async with Confinement() as confinement:
        print(repr(await confinement.run(Job(language="bash", source=sys.argv[1]))))

asyncio.run(main())
"""
WAIT_FOR_GO = "setsid sleep 60 & echo $$ $! > p; mv p pids; until [ -e go ]; do sleep 0.01; done"


def start_host(script, folder, interpreter=sys.executable):
    return subprocess.Popen(
        [interpreter, "-c", HOST, script],
        env=os.environ | {"TMPDIR": str(folder), "OPENAI_API_KEY": "secret"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def eventually(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.01)
    raise AssertionError("it never happened")


def alive(process):
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_killing_evolog_leaves_no_process_or_folder(tmp_path):
    with start_host(WAIT_FOR_GO, tmp_path) as host:
        (pids,) = eventually(lambda: list(tmp_path.glob("*/*/pids")))
        processes = pids.read_text().split()
        assert all(map(alive, processes))
        host.kill()
    eventually(lambda: not any(map(alive, processes)) and not list(tmp_path.iterdir()))


def test_ctrl_c_does_not_fail_a_job(tmp_path):
    with start_host(WAIT_FOR_GO, tmp_path) as host:
        (pids,) = eventually(lambda: list(tmp_path.glob("*/*/pids")))
        os.killpg(host.pid, signal.SIGINT)
        pids.with_name("go").touch()
        assert "exit_code=0" in host.stdout.read()


def test_a_killed_supervisor_pauses_and_takes_its_job_along(run):
    processes = []

    async def llm(prompts, *_):
        supervisor, job, child = map(int, prompts[0].split())
        processes.extend([job, child])
        os.kill(supervisor, signal.SIGKILL)
        return [""]

    source = "import os, subprocess as s; p = s.Popen(['sleep', '60'], start_new_session=True)\n"
    with pytest.raises(Paused, match="sandbox"):
        run(python(source + "llm(f'{os.getppid()} {os.getpid()} {p.pid}'); p.wait()"), llm)
    eventually(lambda: not any(map(alive, processes)))
    assert run(bash("true")).error is None


def test_a_scratch_folder_that_cannot_be_made_pauses(monkeypatch, tmp_path):
    async def attempt():
        async with Confinement() as confinement:
            await confinement.run(bash("true"))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Paused):
        asyncio.run(attempt())


def test_without_landlock_the_message_says_how_to_get_it(monkeypatch):
    require_confinement()
    monkeypatch.setattr(landlock, "version", lambda: 0)
    with pytest.raises(BadInput, match=r"Linux 5\.13"):
        require_confinement()


@pytest.mark.parametrize(
    ("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")]
)
def test_system_call_numbers_match_the_kernels_headers(column, header):
    path = Path("/usr/include", header)
    if not path.exists():
        pytest.skip("needs the kernel's headers")
    defined = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text()))
    for name, numbers in syscalls.TABLE.items():
        assert str(numbers[column]) == defined.get(name, "None"), name
