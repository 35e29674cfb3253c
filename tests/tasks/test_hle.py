"""HLE may not be passed on, so these tests use questions of their own in its Parquet layout."""

import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

from evolog.errors import BadInput
from evolog.tasks.suites import SuiteOptions, load_suite, require_judge_model
from tests.support.runs import MODELS, cli, read
from tests.support.sums import fenced, proposing

TAGS = ("reference", "response")
IMAGE = "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="


def question(number):
    return {
        "id": f"{number:024x}",
        "question": f"What follows {number}?",
        "image": IMAGE if number < 342 else "",
        "image_preview": {"bytes": b"GIF", "path": None} if number < 342 else None,
        "answer": str(number + 1),
        "answer_type": "exactMatch" if number % 4 else "multipleChoice",
        "author_name": "",
        "rationale": "Count on.",
        "rationale_image": None,
        "raw_subject": "Counting",
        "category": ("Math", "Physics", "Other")[number % 3],
        "canary": "",
    }


def write(folder, rows):
    (folder / "data").mkdir(exist_ok=True)
    path = folder / "data/test-00000-of-00001.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
    return path


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    return write(tmp_path_factory.mktemp("hle"), map(question, range(2500))).parent.parent


def load(name, data):
    return load_suite(name, SuiteOptions(data=data), 0)


@pytest.mark.parametrize(
    ("view", "sizes", "images"),
    [
        ("hle", {"validation": 200, "test": 2300}, 342),
        ("hle-text", {"test": 2158}, 0),
        ("hle-full", {"test": 2500}, 342),
    ],
)
def test_each_view_has_its_size(copy, view, sizes, images):
    tasks = load(view, copy).tasks
    assert Counter(task.split for task in tasks) == sizes
    assert sum(task.images == (IMAGE,) for task in tasks) == images


def test_the_holdout_is_proportional_whatever_the_order_of_rows(copy, tmp_path):
    tasks = load("hle", copy).tasks
    searched = Counter(task.stratum for task in tasks if task.split == "validation")
    strata = Counter(task.stratum for task in tasks)
    assert len(strata) == 12
    assert all(abs(searched[name] - size * 0.08) < 1 for name, size in strata.items())
    assert load("hle", write(tmp_path, map(question, range(2499, -1, -1)))).tasks == tasks[::-1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([question(1), question(1)], "repeats an id"),
        ([question(1) | {"image": "picture.png"}], "0.image"),
        ([{"id": "1", "question": "Why?"}], "answer"),
    ],
)
def test_other_files_are_refused(tmp_path, rows, cause):
    with pytest.raises(BadInput, match=cause):
        load("hle", write(tmp_path, rows))


def test_no_copy_or_a_pointer_to_one_is_refused(tmp_path):
    with pytest.raises(BadInput, match="not downloaded for you"):
        load("hle", None)
    write(tmp_path, [question(1)]).write_text("oid sha256:0\nsize 274276147\n")
    with pytest.raises(BadInput, match="not HLE's Parquet file"):
        load("hle", tmp_path)


def test_the_judge_must_be_named(copy):
    suite = load("hle-text", copy).suite
    require_judge_model(suite, "judge")
    with pytest.raises(BadInput, match="--judge-model"):
        require_judge_model(suite, None)


def test_a_search_sends_images_uses_a_tool_and_is_judged_pass_or_fail(serve, tmp_path):
    write(tmp_path, map(question, range(330, 355)))
    (tmp_path / "web.py").write_text(
        'def web_search(query: str) -> str:\n    """Searches."""\n'
        "    return str(int(query.split()[-1][:-1]) + 1)\n"
    )
    (tmp_path / "guess.py").write_text("async def solve(task):\n    return await ask(task.prompt)")
    searching = (
        'async def solve(task):\n    return await call_tool("web_search", {"query": task.prompt})'
    )
    hedged = set()

    def reply(call):
        if call.model != "judge":
            return "I guess 0."
        if call.is_preflight:
            return json.dumps({"reasoning": "Yes.", "score": 1})
        if call.prompt not in hedged:
            hedged.add(call.prompt)
            return json.dumps({"reasoning": "Close.", "score": 0.5})
        reference, response = (call.prompt.split(f"<{tag}-")[1].split()[1] for tag in TAGS)
        return json.dumps({"reasoning": "Compared.", "score": int(reference == response)})

    endpoint = serve(proposing(fenced(searching), solver=reply))
    cli(
        *("search", "hle", "--yes"),
        **{"data": tmp_path, "start": tmp_path / "guess.py", "candidates": 1, **MODELS},
        **{"tool": f"{tmp_path / 'web.py'}:web_search", "judge_model": "judge"},
        base_url=endpoint.url,
        out=tmp_path / "run",
    )
    summary = read(tmp_path / "run")
    assert summary["baseline"]["test"] == 0 and summary["best"]["test"] == 1
    with_image = Counter(call.model for call in endpoint.calls if IMAGE in call.text)
    assert with_image == {"solver": 12, "proposer": 3}
