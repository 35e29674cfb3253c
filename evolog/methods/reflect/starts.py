"""The starts that need no proposer. The first is the baseline, unless the user brings one."""

from collections.abc import Iterator
from string import Template

from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate, Design
from evolog.methods.tool_user import needs_tools, single_agent
from evolog.runtime.blocks import Answer, Cot
from evolog.runtime.compiler import compile_blocks

_EXAMPLES = 4
_ROOM_TO_REASON = 200
"""Under a smaller token cap, reasoning would only be cut off."""
_MOST_LABELS_LISTED = 100

_VOTE = """\
async def solve(task):
    return likely_answers(task.text)[0][0]
"""
_SHORTLIST = """\
async def solve(task):
    likely = likely_answers(task.text)[:4]
    if len(likely) == 1 or likely[0][1] - likely[1][1] > 0.1:
        return likely[0][0]
    labels = [label for label, _ in likely]
    near = [pair for pair in examples(32, near=task.text) if pair[1] in labels][-6:]
    try:
        return await ask(task.prompt, history=near, choices=labels$model)
    except RuntimeError:
        return labels[0]
"""
_CASCADE = """\
async def solve(task):
    system = f"Give the answer without explanation. {task.answer_format}"
    shown = $history
    reply, sure = await ask(task.prompt, system, history=shown, model=$cheap, confidence=True)
    if sure is not None and sure < $threshold:
        reply = await ask(task.prompt, system, history=shown, model=$strong)
    return $result
"""


def cheap_starts(info: RunInfo) -> Iterator[Design]:
    if not needs_tools(info):
        for solver in info.models.solvers:
            yield from _for_model(info, solver.name, solver.max_tokens)
        yield from _cascades(info)
    if info.tools:
        yield single_agent(info)


def _for_model(info: RunInfo, name: str, max_tokens: int) -> Iterator[Design]:
    model = None if name == info.models.solvers[0].name else name
    on = f" on {name}" if len(info.models.solvers) > 1 else ""

    def one_call(title: str, why: str, block: Cot) -> Design:
        candidate = compile_blocks(block, answer_only=info.grader.bare_answers)
        return Design(name=title + on, rationale=why, candidate=candidate)

    answer: Answer = "json" if info.grader.schema else "direct"
    yield one_call("One direct call", "Ask for the answer alone.", Cot(answer=answer, model=model))
    if max_tokens >= _ROOM_TO_REASON:
        yield one_call("Reasoning first", "Think step by step, then answer.", Cot(model=model))
    # A reference for a coding task is not always an answer that a model should imitate.
    if info.has_examples and not info.grader.language:
        if answer == "direct":
            few_labels = len(info.suite.grader.labels) <= _MOST_LABELS_LISTED
            answer = "label" if info.single_label and few_labels else "alike"
        block = Cot(answer=answer, examples=_EXAMPLES, model=model)
        yield one_call("Nearest examples", "Show the most similar solved tasks first.", block)
    if info.has_examples and info.single_label:
        yield _program(
            "Examples' vote", "The most similar solved tasks vote, with no model.", _VOTE
        )
        why = "Trust the examples' vote where it is clear, and otherwise ask among its leaders."
        yield _program(
            f"Vote, then ask{on}", why, _SHORTLIST, model=f", model={model!r}" if model else ""
        )


def _cascades(info: RunInfo) -> Iterator[Design]:
    names = [solver.name for solver in info.models.solvers]
    if all(name in info.prices for name in names):
        names.sort(key=lambda name: info.prices[name].input + info.prices[name].output)
    for threshold in (0.6, 0.9) if len(names) > 1 else ():
        yield _program(
            f"Cascade at {threshold}",
            f"Ask {names[0]}, and {names[-1]} only where the first is unsure.",
            _CASCADE,
            history=f"examples({_EXAMPLES}, near=task.text)" if info.has_examples else "[]",
            cheap=repr(names[0]),
            strong=repr(names[-1]),
            threshold=threshold,
            result='extract(reply) or ""' if info.grader.bare_answers else "reply",
        )


def _program(name: str, why: str, template: str, **values: object) -> Design:
    candidate = Candidate(program=Template(template).substitute(values))
    return Design(name=name, rationale=why, candidate=candidate)
