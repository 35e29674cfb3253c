"""A scripted world of sums, in which a prompt that says `skill 80` gets about 80% right.

Every reply is a function of its request alone, so runs can be compared byte for byte.
"""

import hashlib
import json
import re

DEFAULT_SKILL = 40


def tasks(count=40):
    return [
        {"prompt": f"What is {n} + {2 * n + 1}?", "answer": str(3 * n + 1)} for n in range(count)
    ]


def write_tasks(path, rows=None):
    path.write_text("".join(json.dumps(row) + "\n" for row in (tasks() if rows is None else rows)))
    return path


def chance(*place):
    """A number from 0 to 99 that depends only on its arguments."""
    return int(hashlib.sha256(repr(place).encode()).hexdigest(), 16) % 100


def solve(call):
    found = re.search(r"What is (\d+) \+ (\d+)\?", call.prompt) or re.search(
        r"What is (\d+) \+ (\d+)\?", call.text
    )
    if not found:
        return "Answer: 65"
    skill = max(map(int, re.findall(r"skill (\d+)", call.text)), default=DEFAULT_SKILL)
    total = int(found[1]) + int(found[2])
    return f"Adding them. Answer: {total if chance(found[0]) < skill else total + 1}"


def program(skill, calls=1):
    steps = '    await ask(task.prompt, system="Plan.")\n' * (calls - 1)
    last = f'    return await ask(task.prompt, system="skill {skill}")\n'
    return f"async def solve(task):\n{steps}{last}"


def fenced(source, kind="python"):
    return f"```{kind}\n{source}\n```\n"


def layer(skill):
    hook = f'additional_context = "skill {skill}"'
    return fenced(f"Aim for {skill}.", "rationale") + fenced(hook, "pre_process")


def propose(call):
    skill = 20 + chance(call.prompt) * 3 // 4
    if call.prompt.startswith("You are Omega"):
        return layer(skill)
    draft = f"Name: Skill {skill}\nTry harder.\n{fenced(program(skill, calls=2))}"
    if call.prompt.startswith("You improve a solver"):  # So that reflect takes two turns.
        return draft + fenced("T1 T2", "trial")
    return draft


def world(call):
    return propose(call) if call.model == "proposer" and not call.is_preflight else solve(call)


def proposing(*replies, solver=solve):
    """A world whose proposer gives these replies in turn, and then repeats the last."""
    remaining = list(replies)

    def script(call):
        if call.model != "proposer" or call.is_preflight:
            return solver(call)
        return remaining.pop(0) if len(remaining) > 1 else remaining[0]

    return script


def designing(*sources, solver=solve):
    """The same for ADAS, which asks three times for each design."""
    return proposing(*(fenced(source) for source in sources for _ in range(3)), solver=solver)
