"""The Python that programs are written in, and what their failures say."""

import asyncio

import pytest

from evolog.errors import Catchable, ProgramFailed
from evolog.runtime.programs import prepare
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
    "extract": lambda reply: reply[-1],
    "majority": lambda replies: replies,
    "_next_wave": lambda replies, voters: voters - len(replies),
}


def solving(body):
    return "async def solve(task):\n" + "".join(f"    {line}\n" for line in body.splitlines())


def run(source):
    async def main():
        program = prepare(source)
        async with Interpreter() as interpreter:
            return await interpreter.run(f"{program.source}\n{program.entry}", {"_task": 0}, HOST)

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
