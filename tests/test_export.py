"""An export is a safe copy of the log, and files that follow from that copy alone."""

import csv
import json
import shutil
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import evolog
from evolog.events.lifecycle import RunPaused
from evolog.log.writer import LogWriter
from evolog.report.documents import DOCUMENTS, file_name
from tests.support import golden_export, sums
from tests.support.runs import GOLDEN, GOLDEN_RUNS, METHODS, artifacts, cli, events, read


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def table(folder, name):
    with (folder / f"tables/{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def plain(search):
    return search(candidates=0, start=sums.program(50))


@pytest.mark.parametrize("name", GOLDEN_RUNS)
def test_a_golden_log_exports_to_the_recorded_tree(name):
    recorded = golden_export.recorded_hashes(GOLDEN / name)
    assert golden_export.export_hashes(GOLDEN / name) == recorded


@pytest.mark.parametrize("method", METHODS)
def test_every_method_exports_one_tree_that_holds_the_whole_run(search, tmp_path, method):
    options = {"method": method, "start": sums.program(30), "control": True, "early_stop": False}
    run, out = search(**options), tmp_path / "out"
    cli("export", run.folder, out=out)
    assert artifacts(out) == artifacts(run.folder)
    assert evolog.open_run(out).verify() == run.verify()
    assert [path.name for path in out.glob("log.db*")] == ["log.db"]

    described = set()
    for pattern, (name, _) in DOCUMENTS.items():
        schema = Draft202012Validator(read(GOLDEN.with_name("schemas"), f"{name}.schema.json"))
        paths = set(out.glob(pattern))
        assert paths
        described |= paths
        for path in paths:
            content = path.read_bytes()
            for document in content.splitlines() if path.suffix == ".jsonl" else [content]:
                schema.validate(json.loads(document))
    assert described == set(out.rglob("*.json*"))

    calls = {call["key"]: call for call in lines(out / "calls.jsonl")}
    sent = sorted(json.dumps(call.body["messages"], sort_keys=True) for call in run.endpoint.calls)
    assert sorted(json.dumps(call["messages"]) for call in calls.values()) == sent
    traces = [trace for path in out.glob("archive/*/traces.jsonl") for trace in lines(path)]
    episodes, kept = events(out, "episode_finished"), {row.id for row in run.archive()}
    assert len(episodes) == len(table(out, "episodes"))
    # A draft that was only tried has no folder.
    assert len(traces) == sum(episode["candidate_id"] in kept for episode in episodes)
    assert all(calls[trace["call_keys"][-1]]["reply"] == trace["result"] for trace in traces)
    oracle = read(out, "oracle.json")
    scores = [best["score"] for best in oracle["tasks"].values()]
    assert sum(scores) / len(scores) == pytest.approx(oracle["mean"])
    assert read(out, "state.json")["winner_id"] == read(out)["best"]["id"]
    assert len(lines(out / "proposals.jsonl")) == len(table(out, "proposals")) == 2
    assert any(out.glob("archive/*/layers/2/pre_process.py")) == (method == "metan")

    def stable(run):  # Who is first to need a shared draw, and so pays for it, can vary.
        golden_export.record_export(run.folder)
        recorded = (run.folder / golden_export.NAME).read_text().splitlines()
        return [line for line in recorded if not line.endswith("cost.json")]

    assert len(stable(run)) > 15
    assert stable(search(**options, concurrency=1)) == stable(run)


def test_events_that_a_kill_left_in_the_write_ahead_file_are_exported(plain, tmp_path):
    with closing(LogWriter(plain.log_path)) as writer:
        writer.append(RunPaused(reason="test", message="Only in the write-ahead file."))
        writer.commit_now()
        killed = shutil.copytree(plain.folder, tmp_path / "killed")
    assert (killed / "log.db-wal").stat().st_size
    cli("export", killed, out=tmp_path / "out")
    (tmp_path / "alone").mkdir()
    alone = shutil.copy(tmp_path / "out/log.db", tmp_path / "alone")
    assert evolog.open_run(alone).verify() == plain.verify()
    assert len(list((tmp_path / "alone").iterdir())) == 1


def test_nothing_is_replaced_but_an_earlier_export_of_the_same_run(search, plain, tmp_path):
    out, other, mine = tmp_path / "out", search(candidates=0, start=sums.program(9)), tmp_path / "m"
    (mine / "tables").mkdir(parents=True)
    (mine / "tables/mine.csv").write_text("kept")
    (tmp_path / "link").symlink_to(plain.folder)
    cli("export", plain.folder, out=out)
    before = files(tmp_path)
    for source, target, cause in [
        (plain.folder, plain.folder, "the run's own log"),
        (plain.log_path, tmp_path / "link", "the run's own log"),
        (out, out, "the run's own log"),
        (plain.folder, plain.log_path, "cannot be made"),
        (plain.folder, other.folder, "is in the way"),
        (plain.folder, mine, "is in the way"),
        (other.folder, out, "is in the way"),
    ]:
        assert cause in cli("export", source, out=target, status=2).stderr
    assert files(tmp_path) == before

    (out / "notes.txt").write_text("kept")
    cli("resume", plain.folder, candidates=1)
    cli("export", plain.folder, out=out)
    assert artifacts(out) == artifacts(plain.folder)
    assert (out / "notes.txt").read_text() == "kept"
    cli("resume", out, candidates=2)
    assert "is in the way" in cli("export", plain.folder, out=out, status=2).stderr


def test_a_failed_export_leaves_the_earlier_one_whole(plain, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    plain.export(out := tmp_path / "out")
    before = files(out)
    cli("resume", plain.folder, candidates=1)
    monkeypatch.setattr("evolog.report.export._write_tables", full_disk)
    assert "No space left" in cli("export", plain.folder, out=out, status=1).stderr
    assert files(out) == before


def test_no_text_becomes_a_formula(search, tmp_path):
    texts = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", " \n=1", "＝1"]
    tasks = [{"id": f"={n}", "prompt": text, "answer": "-5"} for n, text in enumerate(texts)]
    run = search(
        lambda call: call.prompt, tasks, sums.program(1), candidates=0, train_frac=0, test_frac=0
    )
    run.export(out := tmp_path / "out")
    for name, column in [("tasks", "prompt"), ("episodes", "result"), ("calls", "reply")]:
        cells = [row[column] for row in table(out, name) if row.get("phase") != "preflight"]
        assert len(cells) == len(texts)
        assert all(cell.startswith("'") for cell in cells)
    assert {(row["id"][0], row["answer"]) for row in table(out, "tasks")} == {("'", "-5")}


def test_each_problems_best_script_is_exported_under_a_name_of_its_own(search, tmp_path):
    ids = ["plain", "Plain", "../up", "a/b", "a-b", "..", "x" * 300]
    problems = [
        {"task_id": name, "description": f"Write {n}.", "verification_script": f"grep {n} out"}
        for n, name in enumerate(ids)
    ]
    (tmp_path / "problems.json").write_text(json.dumps(problems))

    def solver(call):  # Only a stack with the helper solves the odd ones.
        n = next((n for n in range(len(ids)) if f"Write {n}." in call.text), 0)
        script = f"put {n}" if "put" in call.text.split() else f"echo {n - n % 2} > out"
        return sums.fenced(script, "bash")

    library = sums.fenced('put() { echo "$1" > out; }', "solver_lib_bash:put")
    script = sums.proposing(library, solver=solver)
    run = search(script, tmp_path / "problems.json", method="metan", candidates=1)
    run.export(out := tmp_path / "deep" / "out")
    oracle = read(out, "oracle.json")
    assert (oracle["mean"], oracle["contributors"]) == (1, 2)
    scripts = [out / oracle["tasks"][name]["script"] for name in ids]
    assert set(scripts) == set((out / "per_task_best").iterdir())
    assert scripts[0].name == "plain.sh"
    for n, path in enumerate(scripts):
        assert path.read_text().endswith(f"put {n}\n" if n % 2 else f"echo {n} > out\n")
        assert ("put()" in path.read_text()) == bool(n % 2)
    assert len(list(out.glob("archive/*/layers/2/library/put.sh"))) == 1
    assert list(out.parent.iterdir()) == [out]


@given(st.sets(st.text("aA./\\-_ é\0", max_size=4), min_size=2))
def test_file_names_are_plain_and_distinct_even_without_letter_case(names):
    made = {file_name(name).casefold() for name in names}
    assert len(made) == len(names)
    assert all(name.isascii() and name[0] not in ".-" and not {*name} & {*"/\\\0"} for name in made)
