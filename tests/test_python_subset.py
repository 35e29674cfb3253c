"""The Python that programs are written in, and what their failures say."""

import asyncio
import difflib
import itertools
import random

import pytest

from evolog.errors import Catchable, ProgramFailed
from evolog.runtime.programs import load_error, prepare
from evolog.sandbox.monty import Interpreter, Pending


class BadReply(Catchable):
    is_bad_reply = True


BAD_REPLY = BadReply("nothing came")
REFUSAL = Catchable("unusable reply, or so it says")


def refuse():
    raise REFUSAL


def ask(prompt):
    async def answer():
        if prompt == "bad":
            raise BAD_REPLY
        return prompt.upper()

    return Pending(answer)


HOST = {
    "ask": ask,
    "refuse": refuse,
    "_activate": lambda *_: refuse(),
    "extract": lambda reply: reply[-1],
    "majority": lambda replies: replies,
    "_next_wave": lambda replies, voters: voters - len(replies),
}


def solving(body):
    return "async def solve(task):\n" + "".join(f"    {line}\n" for line in body.splitlines())


def run(source, entry=None):
    async def main():
        program = prepare(source)
        async with Interpreter() as interpreter:
            return await interpreter.run(
                f"{program.source}\n{entry or program.entry}", {"_task": 0}, HOST
            )

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ("while True: pass", "time", None),
        ("return 'a' * 10**9", "memory", None),
        ("raise ValueError('time limit exceeded')", "error", None),
        ("await ask('bad')", "error", BAD_REPLY),
        ("await vote([lambda: ask('bad')] * 2)", "error", BAD_REPLY),
        ("await vote([lambda: ask('a'), refuse])", "error", REFUSAL),
        ("raise RuntimeError('nothing came')", "error", None),
        (
            "try: await ask('bad')\nexcept RuntimeError as e: raise ValueError(str(e))",
            "error",
            None,
        ),
    ],
)
def test_a_failure_has_a_kind_and_the_hosts_error_as_its_cause(body, kind, cause):
    with pytest.raises(ProgramFailed) as failure:
        run(solving(body))
    assert failure.value.kind == kind
    assert failure.value.__cause__ is cause


def test_a_vote_goes_on_without_a_bad_reply():
    assert run(solving("return await vote([lambda: ask('bad'), lambda: ask('a')])")) == [None, "A"]


SNIPPETS = [
    "d = {'a': 1, 'b': 2}\nreturn max(d, key=d.get), sorted('bA', key=str.lower), f'{d.get(1)}\\n'",
    "return next((1 / n for n in (2, 0)), None), next((n for n in ()), 5), next(reversed([1, 2]))",
    "d, l = {1: 2, (3, 4): 5}, [1, 2, 3, 4]\ndel d[3, 4], l[0], l[-1:]\nreturn d, l",
    "import re\nreturn re.sub('A', lambda m: m[0] * 2, 'éaba', count=1, flags=re.I)",
    "import re\nx = r'\\1'\n"
    "return [re.compile('(a) b', re.X).sub(r, 'ab') for r in (x, lambda m: '')]",
    "return list(map(extract, ['ab', 'cd'])), "
    "list(filter(lambda r: extract(r) == 'b', ['ab', 'c']))",
    "def last(r): return extract(r)\nl = ['ab', 'ba', 'cb']\nl.sort(key=last, reverse=True)\n"
    "return l, max('ab', 'ba', key=last), min([], key=last, default=0)",
    "import asyncio\nrs = await asyncio.gather(*map(ask, ['a', 'bad']), return_exceptions=True)\n"
    "return [isinstance(r, Exception) for r in rs], await asyncio.wait_for(ask('b'), timeout=5)",
    "import string\nreturn 'a.b'.translate(str.maketrans('a', 'x', string.punctuation))",
    "import heapq as h\nq = [3, 1]\nh.heapify(q)\nh.heappush(q, 2)\n"
    "return h.heappop(q), h.nlargest(1, q)",
    "from difflib import get_close_matches\n"
    "return get_close_matches('appel', ['ape', 'apple', 'x'])",
    "import json\n"
    "return [json.JSONDecoder().raw_decode(t, 1) for t in ('x{\"é\": 1}  y', 'x[1] ')]",
    "import re\nsub = re.compile('a').sub(lambda m: 'b', 'a')\n"
    "return list(filter(re.compile('b').match, [sub]))",
    "import textwrap\nreturn textwrap.dedent('\\n    a\\n  \\n      b\\n    ')",
    "s = [{1, 2}, {2, 3}, {2}]\n"
    "return set().union(*s), set.intersection(*s), s[0].difference(*s[1:])",
    "try: compile('def f(:', 'f', 'exec')\n"
    "except SyntaxError: return bool(compile('1 / 0', 'f', 'exec'))",
    "try: raise KeyError(3)\n"
    "except KeyError as e: return e.__class__.__name__, callable(e), callable(len)",
    "class A:\n    n = 1\n    @property\n    def count(self): return extract('ab')\n"
    "    @staticmethod\n    def same(x): return x\n"
    "    @classmethod\n    def size(cls): return cls.n\n"
    "class B(A):\n    n = 2\n"
    "return A().count, [1].count(1), A.same(1), A().same(2), B.size(), B().size()",
    "def sorted(x, key): return 'own'\n"
    "return sorted([], key=extract), (lambda str: str.upper())('a')",
]


@pytest.mark.parametrize("body", SNIPPETS)
def test_everyday_python_gives_what_python_gives(body):
    source = "from __future__ import annotations\n" + solving(body)
    source += "async def shown(task): return repr(await solve(task))\n"
    scope = {**HOST, "ask": lambda prompt: ask(prompt).start()}
    exec(source, scope)
    expected = asyncio.run(scope["shown"](0))
    assert refusal(source) is None
    assert run(source, "await shown(0)") == expected


def test_similarity_is_that_of_difflib():
    rng = random.Random(0)
    texts = ["".join(rng.choices("aaabbcdefgh", k=rng.choice([0, 5, 30, 210]))) for _ in range(30)]
    pairs = list(itertools.pairwise(texts))
    body = f"import difflib\nreturn [difflib.SequenceMatcher(None, *p).ratio() for p in {pairs}]"
    assert run(solving(body)) == [difflib.SequenceMatcher(None, *p).ratio() for p in pairs]


def test_a_program_that_needs_no_rewriting_runs_as_written():
    source = "import re, json\n" + solving("return sorted(re.split('a', 'b'), key=len)  # Kept.")
    assert prepare(source).source.startswith(source)


def refusal(source):
    async def main():
        async with Interpreter() as interpreter:
            return await load_error(interpreter, source)

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("yield 1", "Build a list"),
        ("from fractions import Fraction", "decimal"),
        ("import numpy", "plain Python"),
        ("asyncio.as_completed([])", "asyncio.gather"),
        ("async with task: pass", "asyncio.gather"),
        ("super().run()", "Base.method"),
        ("from heapq import merge", "write it out"),
        ("vars(task)", "write it out"),
    ],
)
def test_what_cannot_run_is_refused_at_load_with_its_line_and_a_remedy(line, advice):
    message = refusal("import asyncio\n\n# A comment.\n" + solving(f"del task[0]\n\n{line}"))
    assert f"(line 7: {line})" in message
    assert advice in message


def test_a_lack_that_cannot_stop_the_program_is_not_refused():
    body = "import asyncio\nx: asyncio.Future = 1\ntry: import numpy\nexcept ImportError: pass"
    assert refusal(solving(body)) is None


@pytest.mark.parametrize(
    "line",
    [
        "1 / 0",
        "{}.title",
        "heapq.nlargest(1, [1, 'a'])",
        "await vote([ask('a'), ask('b')])",
        "await run_agent('nobody')",
        "await asyncio.gather(run_agent('nobody'), ask('a'))",
    ],
)
def test_an_error_points_to_the_programs_own_line(line):
    with pytest.raises(ProgramFailed) as failure:
        run("import asyncio, heapq\n\n" + solving(f"x = [\n1]\n{line}\nreturn x"))
    assert f"(line 6: {line})" in str(failure.value)
