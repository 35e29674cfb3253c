"""Faults of disks, logs and processes. Each has a clear message and loses no paid work."""

import os
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolog
from evolog.canonical import canonical_json, digest
from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate, Layer
from evolog.events.tasks import GraderSpec, Suite
from evolog.log.reader import Log
from evolog.methods.adas.designs import read_design
from evolog.methods.metan.injection import read_injection
from evolog.methods.mflow.changes import read_change
from evolog.methods.proposing import Invalid
from evolog.options import Settings
from evolog.projections.spend import Spend
from evolog.tasks.graders import make_grader
from evolog.text import well_formed
from tests.support import sums
from tests.support.runs import MODELS, artifacts, cli, spawn

SMALL = {"start": sums.program(50), "candidates": 2}
KILLS = int(os.environ.get("EVOLOG_KILLS", 8))


def killed_run(serve, tmp_path):
    endpoint, folder = serve(), tmp_path / "killed"
    tasks = sums.write_tasks(tmp_path / "tasks.jsonl")
    process = spawn(
        "search", tasks, "--yes", out=folder, base_url=endpoint.url, concurrency=2, **MODELS
    )
    while len(endpoint.calls) < 30 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    return folder


@pytest.mark.parametrize("method", ["reflect", "metan"])
def test_kills_at_any_moment_of_start_up_resume_or_export_lose_nothing(serve, tmp_path, method):
    """Set EVOLOG_KILLS for a longer run."""
    stream, endpoint = random.Random(method), serve()
    tasks = sums.write_tasks(tmp_path / "tasks.jsonl", sums.tasks(20))
    options = {
        **MODELS,
        "method": method,
        "candidates": 3,
        "base_url": endpoint.url,
        "concurrency": 4,
    }
    began = time.monotonic()
    assert spawn("search", tasks, "--yes", out=tmp_path / "whole", **options).communicate()
    longest_s, paid, kills = time.monotonic() - began, len(endpoint.calls), 0
    for number in range(KILLS):
        folder, before = tmp_path / str(number), len(endpoint.calls)
        steps = [("search", tasks, "--yes"), ("resume", folder), ("export", folder)]
        for words, extra in zip(
            steps, ({"out": folder, **options}, {}, {"out": folder / "copy"}), strict=True
        ):
            process = spawn(*words, **extra)
            try:
                process.communicate(
                    timeout=stream.uniform(0.1, 0.4 if "export" in words else 1) * longest_s
                )
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                kills += 1
        if (folder / "log.db").exists():
            run = evolog.resume(folder)
        else:
            run = evolog.search(tasks, out=folder, **options)
        run.export(folder / "copy")
        assert artifacts(folder) == artifacts(folder / "copy") == artifacts(tmp_path / "whole")
        assert len(endpoint.calls) - before - paid <= run.status().spend.lost <= 8
        if kills >= KILLS / 2:
            return
    pytest.fail("the commands ended before they could be killed")


def test_a_full_disk_pauses_the_run(serve, tmp_path, search):
    endpoint, folder = serve(), tmp_path / "run"
    tasks = sums.write_tasks(tmp_path / "tasks.jsonl")
    process = spawn(
        "search",
        tasks,
        "--yes",
        out=folder,
        base_url=endpoint.url,
        concurrency=2,
        candidates=0,
        **MODELS,
    )
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
    _, stderr = process.communicate()
    assert process.returncode == 3, stderr
    assert "could not be written" in stderr
    assert "Traceback" not in stderr
    whole = search(candidates=0)
    assert 0 < len(endpoint.calls) < len(whole.endpoint.calls)
    assert artifacts(evolog.resume(folder).folder) == artifacts(whole.folder)
    assert len(endpoint.calls) <= len(whole.endpoint.calls) + 2


def test_a_copy_without_its_write_ahead_file_is_known_for_what_it_is(serve, tmp_path):
    folder = killed_run(serve, tmp_path)
    (tmp_path / "copy").mkdir()
    shutil.copy(folder / "log.db", tmp_path / "copy")
    assert "without its log.db-wal" in cli("status", tmp_path / "copy").stdout
    assert "without its log.db-wal" in cli("resume", tmp_path / "copy", status=2).stderr
    assert "without its log.db-wal" in cli("verify", tmp_path / "copy", status=1).stderr
    cli("verify", folder)
    with closing(sqlite3.connect(folder / "log.db")) as other:  # On closing, this folds it in.
        other.execute("SELECT count(*) FROM events").fetchone()
    assert not (folder / "log.db-wal").exists()
    assert evolog.open_run(folder).status().spend.answered >= 25
    cli("verify", folder)


def test_another_program_may_open_and_close_a_live_log(serve, tmp_path):
    peek = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA user_version')"
    kept = []

    def script(call):
        if call.number == 20:
            evolog.open_run(tmp_path).status()
            subprocess.run([sys.executable, "-c", peek, tmp_path / "log.db"], check=True)
            kept.append((tmp_path / "log.db-wal").exists())
        return sums.world(call)

    evolog.search(sums.tasks(), out=tmp_path, base_url=serve(script).url, **MODELS, candidates=0)
    assert kept == [True]


def test_a_commit_that_a_kill_left_half_done_is_undone(search):
    run = search(**SMALL)
    half_done = """import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA cache_size = 1")
db.execute("INSERT INTO texts SELECT hash || 'x', zeroblob(9000) FROM texts")
os._exit(0)"""
    before = run.verify()
    subprocess.run([sys.executable, "-c", half_done, run.log_path], check=True)
    assert (run.folder / "log.db-journal").exists()
    assert run.verify() == before


def test_on_a_network_file_system_the_log_has_no_write_ahead_file(search, tmp_path, monkeypatch):
    local = search(**SMALL)
    (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nfiler:/x {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr("evolog.log.writer.MOUNTS", tmp_path / "mounts")
    seen = set()

    def script(call):
        seen.update(path.name for path in (tmp_path / "run2").glob("log.db*"))
        return sums.world(call)

    assert artifacts(search(script, **SMALL).folder) == artifacts(local.folder)
    assert "log.db" in seen <= {"log.db", "log.db-journal"}


def test_a_read_only_run_can_be_asked_and_forked_but_not_resumed(search, tmp_path):
    run = search(**SMALL, max_calls=30)
    for path in (run.log_path, run.folder):
        path.chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def command(*words):
        line = [*as_a_user, sys.executable, "-m", "evolog_cli", *map(str, words)]
        return subprocess.run(line, capture_output=True, text=True)

    calls = len(run.endpoint.calls)
    assert command("status", run.folder).returncode == 0
    assert command("fork", run.folder, "--out", tmp_path / "fork").returncode == 0
    refused = command("resume", run.folder, "--max-calls", 999)
    assert (refused.returncode, len(run.endpoint.calls)) == (2, calls), refused.stderr
    assert "read-only" in refused.stderr


@pytest.mark.parametrize("command", ["status", "resume", "verify"])
def test_a_foreign_newer_or_cut_log_is_refused_and_left_alone(search, tmp_path, command):
    whole = search(start=sums.program(50), candidates=0).log_path.read_bytes()
    (tmp_path / "bad").mkdir()
    log = tmp_path / "bad" / "log.db"

    def refusal(content, status, statement=None):
        log.write_bytes(content)
        if statement:
            with closing(sqlite3.connect(log)) as db:
                db.execute(statement)
        before = log.read_bytes()
        message = cli(command, log.parent, status=status).stderr
        assert log.read_bytes() == before
        return message

    assert "not an evolog log" in refusal(b"Dear diary," * 99, 2)
    assert "not an evolog log" in refusal(b"", 2, "CREATE TABLE events (x)")
    assert "newer evolog" in refusal(whole, 2, "PRAGMA user_version = 99")
    assert "Restore it" in refusal(whole[: len(whole) // 2], 1)


def test_resume_refuses_a_log_that_has_been_changed(search):
    run = search(**SMALL, max_calls=30)
    calls = len(run.endpoint.calls)
    with closing(sqlite3.connect(run.log_path, isolation_level=None)) as db:
        db.execute("DROP TRIGGER texts_update")
        db.execute("UPDATE texts SET text = 'Answer: 1' WHERE text LIKE 'Adding them%'")
    assert "has been changed" in cli("resume", run.folder, max_calls=999, status=1).stderr
    assert len(run.endpoint.calls) == calls


def test_a_proposer_that_grows_its_program_without_bound_is_told_to_stop(search):
    def script(call):
        if call.model != "proposer" or call.is_preflight:
            return sums.solve(call)
        return sums.fenced(f"{sums.program(call.number)}NOTES = '{'x' * 8 * len(call.prompt)}'")

    run = search(script, start=sums.program(50), candidates=4, method="mflow")
    assert run.summary().proposals["invalid"] >= 1
    assert max(map(len, run.endpoint.prompts("proposer"))) < 250_000


def test_the_spend_is_the_same_from_a_snapshot_as_from_the_events(search, monkeypatch):
    monkeypatch.setattr("evolog.engine.journal._EVENTS_PER_SNAPSHOT", 25)
    run = search(**SMALL, price="1,2")

    def spends():
        for at in random.Random(0).sample(range(1, run.status().events), 30):
            with Log(run.folder, at) as log:
                yield Spend.of(log)

    from_snapshots = list(spends())
    with closing(sqlite3.connect(run.log_path)) as db:
        assert db.execute("SELECT count(*) FROM snapshots").fetchone()[0] > 5
        db.execute("DROP TABLE snapshots")
    assert list(spends()) == from_snapshots


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(st.dictionaries(st.text(), JSON), st.sampled_from([float("nan"), float("inf")]))
def test_canonical_json_ignores_key_order_and_refuses_what_it_cannot_write(value, unwritable):
    assert digest(value) == digest(dict(reversed(value.items())))
    with pytest.raises(ValueError, match="cannot be written"):
        canonical_json({**value, "nested": [{"x": unwritable}]})


PIECES = [
    *(
        "```python\n",
        "```json\n",
        "```pre_process\n",
        "```rollback\n",
        "```solver_lib:f\n",
        "\n```\n",
    ),
    *(
        "async def solve(task):\n    return 1\n",
        "def f(): pass\n",
        "layer 2",
        "(" * 300,
        "\0",
        "Name: x\n",
    ),
    *(
        '{"program": ',
        '{"block": "cot"',
        '{"prompts": ',
        '{"name": "\\ud800", ',
        ', "k": 1e999',
        "}",
        "[" * 2000,
        "null",
    ),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=14).map("".join))
def test_any_reply_is_a_design_that_the_log_can_hold_or_is_invalid(reply):
    suite = Suite(name="s", grader=GraderSpec(name="exact"))
    models = (settings := Settings(model="m")).cast(proposer=True, judge=False)
    brief = RunInfo(settings, models, suite, make_grader(suite.grader), {})
    parent = Candidate(program=sums.program(1), layers=(Layer(pre_process="x = 1"),))
    reply = well_formed(reply)
    assert canonical_json(read_injection(reply, parent, python=True, bash=True).applied_to(parent))
    for read in (
        lambda: read_design(reply, brief, "d", parent),
        lambda: read_change(reply, parent, "d", ()),
    ):
        try:
            assert canonical_json(read())
        except Invalid as invalid:
            assert str(invalid)
