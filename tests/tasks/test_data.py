import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from evolog.errors import BadInput, EvologError
from evolog.tasks import catalogue
from evolog.tasks.catalogue import releases
from evolog.tasks.suites import NotDownloaded, SuiteOptions, load_suite
from evolog_cli.data import data as command


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHMARK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """MGSM, pinned to small files on a loopback server."""
    folder, requests = tmp_path / "site", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    pins = []
    for pin in releases()["mgsm"].files:
        content = "".join(f"{pin.path.stem}: {n} + 1?\t{n + 1}\n" for n in range(5)).encode()
        (folder / pin.path.name).write_bytes(content)
        url = f"http://127.0.0.1:{server.server_port}/{pin.path.name}"
        pins.append(pin._replace(sha256=hashlib.sha256(content).hexdigest(), url=url))
    monkeypatch.setattr(releases()["mgsm"], "files", pins)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def stop():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(folder=folder, requests=requests, stop=stop)
    stop()


def test_a_suite_downloads_what_it_needs_once(site, home):
    with pytest.raises(NotDownloaded):
        load_suite("mgsm", SuiteOptions(offline=True), 0)
    assert not site.requests and not home.exists()
    first = load_suite("mgsm", SuiteOptions(), 0)
    assert first == load_suite("mgsm", SuiteOptions(), 0)
    assert first == load_suite("mgsm", SuiteOptions(offline=True), 0)
    assert site.requests == ["/mgsm_en.tsv", "/mgsm_es.tsv", "/mgsm_fr.tsv"]
    assert "mgsm             partial" in run("list")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda site: (site.folder / "mgsm_fr.tsv").write_text("Other?\t1"), "pinned SHA-256"),
        (lambda site: (site.folder / "mgsm_fr.tsv").unlink(), "HTTP 404"),
        (lambda site: site.stop(), "Cannot download"),
    ],
    ids=["changed", "gone", "down"],
)
def test_a_failed_download_leaves_nothing(site, home, fault, cause):
    fault(site)
    with pytest.raises(EvologError, match=cause):
        run("prepare", "mgsm", "--download")
    assert files(home) == []


def test_a_damaged_file_is_refused_and_prepare_replaces_it_alone(site, home):
    run("prepare", "mgsm", "--download")
    (home / "mgsm/mgsm_en.tsv").write_text("Other?\t1")
    with pytest.raises(BadInput, match=r"mgsm_en\.tsv is not the published file"):
        load_suite("mgsm", SuiteOptions(), 0)
    site.requests.clear()
    run("prepare", "mgsm", "--download")
    assert site.requests == ["/mgsm_en.tsv"]
    assert len(load_suite("mgsm", SuiteOptions(), 0).tasks) == 15


def test_prepare_checks_the_whole_source_before_it_writes(site, home):
    (site.folder / "mgsm_zh.tsv").write_text("Other?\t1")
    with pytest.raises(BadInput, match=r"mgsm_zh\.tsv is not the published file"):
        run("prepare", "mgsm", "--source", site.folder)
    assert not home.exists()


def test_a_shared_folder_that_cannot_be_written_is_named(site, home):
    home.write_text("a file")
    with pytest.raises(BadInput, match="Set BENCHMARK_HOME"):
        run("prepare", "mgsm", "--source", site.folder)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("prepare mgsm", "either --source"),
        ("prepare mgsm --download --source .", "either --source"),
        ("prepare mgsm --source no-such-folder", "not a folder"),
        ("path ../x", "no published files"),
        ("verify", "holds no whole suite"),
        ("verify gsm8k", "data prepare gsm8k"),
        ("list gsm8k", "data prepare gsm8k"),
        ("list --data .", "Name the suite"),
    ],
)
def test_bad_input_names_the_next_step(site, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        run(*arguments.split())
    assert not site.requests


def test_paths_are_in_the_shared_folder(home):
    assert run("path") == f"{home}\n"
    assert run("path", "mbpp") == f"{home / 'mbpp'}\n"


def test_every_suite_is_prepared_listed_and_verified(data):
    assert "gsm8k            absent   validation 264, test 1055" in run("list")
    run("prepare", "--source", data)
    assert {row["files"] for row in json.loads(run("list", "--json"))} == {"present"}
    assert run("verify").count("verified") == len(releases())
    listing = json.loads(run("list", "mbpp", "--json"))
    assert listing == json.loads(run("list", "mbpp", "--json", "--data", data))
    assert len({row["hash"] for row in listing}) == 427
    assert run("list", "mbpp").startswith(f"mbpp:802\tvalidation\t{listing[0]['hash']}\n")


def test_verify_holds_local_mgsm_files_to_the_pins(site):
    (site.folder / "mgsm_en.tsv").write_text("Other?\t1")
    with pytest.raises(BadInput, match="not the published file"):
        run("verify", "mgsm", "--data", site.folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tasks: tasks[1:], "found {'validation': 32"),
        (lambda tasks: [tasks[1], *tasks[1:]], "occurs 2 times"),
        (lambda tasks: [task.model_copy(update={"group": "g"}) for task in tasks], "group g"),
        (lambda tasks: tasks[::-1], "order"),
    ],
    ids=["count", "id", "group", "order"],
)
def test_verify_notices_tasks_that_depart_from_the_release(data, monkeypatch, change, cause):
    tasks = change(catalogue.whole_suite("humaneval", data))
    monkeypatch.setattr(catalogue, "whole_suite", lambda *_: tasks)
    with pytest.raises(BadInput, match=cause):
        run("verify", "humaneval", "--data", data)
