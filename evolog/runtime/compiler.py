"""Turning blocks into a program, so that there is one interpreter for everything.

Blocks that begin the same way send the same first request, and so share that draw.
"""

from itertools import count
from textwrap import indent

from evolog.events.candidates import Candidate
from evolog.runtime import blocks
from evolog.runtime.blocks import Block, Solver

BARE_SOLVE = 'async def solve(task):\n    return extract(await reason(task)) or ""\n'
"""Follows a function `reason`, and hands over its answer without the reasoning."""

_ASK_FOR = {
    "reasoned": r"\n\nThink step by step. {task.answer_format}",
    "direct": r"\n\nGive the answer without explanation. {task.answer_format}",
    "label": "",
    "alike": "",
    "json": r"\n\n{task.answer_format}",
}


def compile_blocks(block: Block, *, answer_only: bool = False) -> Candidate:
    """With `answer_only`, the program returns its final answer without the reasoning."""
    functions: list[str] = []
    numbers = count(1)

    def define(node: Block, name: str) -> None:
        if isinstance(node, blocks.Ensemble):
            names = [f"{child.block}_{next(numbers)}" for child in node.children]
            for child, child_name in zip(node.children, names, strict=True):
                define(child, child_name)
            voters = "".join(f"    lambda: {child_name}(task),\n" for child_name in names)
            body = f"return await vote([\n{voters}])"
        else:
            body = "\n".join(_body(node))
        functions.append(f"async def {name}(task):\n{indent(body, '    ')}\n")

    define(block, "reason" if answer_only else "solve")
    if answer_only:
        functions.append(BARE_SOLVE)
    return Candidate(program="\n\n".join(functions), blocks=blocks.as_json(block))


def _body(block: Solver) -> list[str]:
    def answer(material: str = "", system: str = "") -> str:
        return _answering_call(block, material, system)

    match block:
        case blocks.CotSc():
            return [f"return await vote([lambda: {answer()}] * {block.k})"]
        case blocks.Reflexion():
            review = (
                r"\n\nAn earlier attempt:\n{reply}\n\nFind any mistakes in it, and answer anew."
            )
            return [
                f"reply = await {answer()}",
                f"for _ in range({block.n}):",
                f"    reply = await {answer(review)}",
                "return reply",
            ]
        case blocks.StepBack():
            step_back = r"\n\nDo not answer yet. Briefly name the principles that this calls on."
            using = r"\n\nPrinciples that apply:\n{principles}"
            return [
                f'principles = await ask(f"{{task.prompt}}{step_back}")',
                f"return await {answer(using)}",
            ]
        case blocks.Debate():
            speak = answer(r"\n\nThe discussion so far:{transcript or ' nothing yet.'}", "{role}")
            decide = r"\n\nA panel discussed this:{transcript}\n\nWeigh its arguments and decide."
            return [
                'transcript = ""',
                f"for role in {block.roles!r} * {block.rounds}:",
                f"    speech = await {speak}",
                r'    transcript += f"\n\n{role}: {speech}"',
                f"return await {answer(decide)}",
            ]
        case blocks.RoleAssignment():
            route = (
                r"\n\nWho is best placed to answer: {', '.join(roles)}? Reply with the role only."
            )
            return [
                f"roles = {block.roles!r}",
                f'choice = await ask(f"{{task.prompt}}{route}")',
                "role = ([r for r in roles if r.lower() in choice.lower()] or roles)[0]",
                f"return await {answer(system='{role}')}",
            ]
    return [f"return await {answer()}"]


def _answering_call(block: Solver, material: str, role: str) -> str:
    text = material + _ASK_FOR[block.answer]
    arguments = [f'f"{{task.prompt}}{text}"' if text else "task.prompt"]
    system = [f'f"Speak as this person: {role}. "'] if role else []
    if block.instruction:
        system.append(repr(block.instruction))
    elif block.answer == "alike":
        system.append('"Answer in the same way as before."')
    if system:
        arguments.append(f"system={' + '.join(system)}")
    if block.temperature is not None:
        arguments.append(f"temperature={block.temperature}")
    if block.model:
        arguments.append(f"model={block.model!r}")
    if block.examples:
        near = ", near=task.prompt" if block.pick == "nearest" else ""
        arguments.append(f"history=examples({block.examples}{near})")
    if block.answer == "label":
        arguments.append("choices=task.labels")
    elif block.answer == "json":
        arguments.append("schema=task.schema")
    return f"ask({', '.join(arguments)})"
