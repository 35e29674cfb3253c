"""The plainest candidate that can use tools: one member that holds them all."""

from collections.abc import Sequence

from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate, Design, Profile
from evolog.runtime.organisation import ROOT


def single_agent(info: RunInfo, further_tools: Sequence[str] = ()) -> Design:
    profile = Profile(objective="Solve the task correctly.", tools=(*info.tools, *further_tools))
    result = 'extract(output["text"]) or ""' if info.grader.bare_answers else 'output["text"]'
    program = f'async def solve(task):\n    output = await run_agent("root")\n    return {result}\n'
    candidate = Candidate(program=program, profiles={ROOT: profile})
    return Design(name="Single agent", rationale="The root works alone.", candidate=candidate)


def needs_tools(info: RunInfo) -> bool:
    """Whether a reply alone can solve nothing. A script can, so its suites start as usual."""
    return bool(info.grader.tools) and not info.grader.language
