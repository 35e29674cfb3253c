"""The user's own code: a log cannot run it unasked, change it unnoticed or learn a key from it."""

import sys

import pytest

import evolog
from tests.support import sums
from tests.support.runs import cli, events

KEY = "sk-the-real-key-0123456789"
SMALL = {"tasks": sums.tasks(8), "method": "mflow", "candidates": 1}
RIGHT = "def right(task, result): return result.endswith(task.answer)\n"
CODE = """
import os
open(__file__ + ".ran", "w").close()
def grade(task, result): return float(result.endswith(task.answer))
def fail(*_): raise ValueError("Bad key " + os.environ["OPENAI_API_KEY"])
def remark(*_): return {"score": 1, "feedback": os.environ["OPENAI_API_KEY"]}
def settings(): return dict(os.environ)
"""


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code.py").write_text(CODE)
    return tmp_path / "code.py"


@pytest.mark.parametrize(
    ("option", "flag"),
    [("grader", "--grader"), ("tools", "--tool"), ("agent", "--agent")],
)
def test_a_received_run_loads_no_code_until_it_is_given(
    search, code, monkeypatch, tmp_path, option, flag
):
    given = {option: f"{code}:grade"}
    run, mark = search(**SMALL, **given, max_calls=1), code.with_name("code.py.ran")
    mark.unlink()
    monkeypatch.setenv("EVOLOG_HOME", str(tmp_path / "another user"))
    cli("replay", run.folder, out=tmp_path / "again")
    for folder in (run.folder, evolog.fork(run.folder, tmp_path / "fork").folder):
        said = cli("resume", folder, status=2).stderr
        assert "code.py" in said and flag in said
    assert not mark.exists()
    evolog.resume(run.folder, **given)
    assert mark.exists()


@pytest.mark.parametrize(
    "given",
    [
        {"model_options": {"api_base": "theirs"}},
        {"proposer_options": {"api_base": "theirs"}},
        {"allow_network": True},
    ],
    ids=str,
)
def test_a_received_runs_risky_options_must_be_given_again(search, monkeypatch, tmp_path, given):
    run = search(**SMALL, **given, max_calls=0)
    monkeypatch.setenv("EVOLOG_HOME", str(tmp_path / "another user"))
    for folder in (run.folder, evolog.fork(run.folder, tmp_path / "fork").folder):
        with pytest.raises(evolog.BadInput, match=next(iter(given)).replace("_", "-")):
            evolog.resume(folder, max_calls=999)
    assert run.endpoint.calls == []
    assert evolog.resume(run.folder, max_calls=999, **given).summary().status == "done"


def using(tool):
    return f"""async def solve(task):
    try:
        seen = await call_tool("{tool}", {{}})
    except RuntimeError as error:
        seen = error
    return await ask(task.prompt + str(seen))
"""


def quoting_agent(question, gateway):
    import openai

    with openai.OpenAI(**gateway) as client:
        client.responses.create(model="mine", input=f"{question} The search said: bad key {KEY}")
    raise ValueError("." * 650 + KEY + "." * 3000)


@pytest.mark.parametrize(
    "way", ["grader fail", "grader remark", "tools fail", "tools settings", ""]
)
def test_a_key_that_the_users_code_quotes_goes_nowhere(search, code, monkeypatch, way):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    option, _, function = way.partition(" ")
    given = {option: f"{code}:{function}"} if way else {"agent": quoting_agent}
    run = search(**SMALL, **given, start=using(function) if option == "tools" else None)
    written = b"".join(path.read_bytes() for path in run.folder.rglob("*") if path.is_file())
    assert b"[key]" in written
    assert KEY[:12] not in written.decode(errors="replace")
    assert not any(KEY in call.text for call in run.endpoint.calls)


IMPORTS = {
    "a neighbour": ("helper.py", "from helper import right"),
    "a package": ("checks/helper.py", "from checks.helper import right"),
    "by name": ("helper.py", "import importlib\nright = importlib.import_module('helper').right"),
    "by the path": (
        "lib/helper.py",
        "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'lib'))\n"
        "from helper import right",
    ),
}
AGENT = """
import openai
def answer(question):
    return openai.OpenAI().responses.create(model="mine", input=question).output_text
"""


@pytest.mark.parametrize(
    ("way", "option"), [*((way, "grader") for way in IMPORTS), ("by the path", "agent")]
)
def test_a_change_in_an_imported_module_is_refused(search, tmp_path, monkeypatch, way, option):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("helper", "checks", "checks.helper"):
        sys.modules.pop(name, None)
    helper, own = tmp_path / IMPORTS[way][0], tmp_path / "own.py"
    helper.parent.mkdir(exist_ok=True)
    helper.write_text(RIGHT)
    body = AGENT if option == "agent" else "def answer(*both): return float(right(*both))"
    own.write_text(f"{IMPORTS[way][1]}\n{body}")
    run = search(**SMALL, **{option: f"{own}:answer"}, max_calls=6, concurrency=1)
    assert events(run.folder, "episode_finished")
    helper.write_text(RIGHT.replace("return", "return not"))
    with pytest.raises(evolog.BadInput, match=f"{option} has changed"):
        evolog.resume(run.folder, max_calls=7)
    helper.write_text(RIGHT)
    evolog.resume(run.folder, max_calls=7)
