"""Layer 1: the solver that a stack is built on, unless the user gives a program or a bundle."""

from evolog.engine.method import RunInfo
from evolog.events.candidates import Candidate, Design
from evolog.methods.metan.options import MetaNOptions
from evolog.methods.proposing import packaged_text
from evolog.methods.tool_user import needs_tools, single_agent
from evolog.runtime.compiler import BARE_SOLVE


def base_solver(info: RunInfo, options: MetaNOptions) -> Design:
    if needs_tools(info) or info.user_tools:
        return single_agent(info)
    constants: dict[str, object] = {}
    if options.agentic:
        name, file = "Agentic solver", "agentic"
        constants = {
            "TURNS": options.agentic_turns,
            "SCORED": info.suite.problems,
            "CEILING": info.grader.ceiling,
        }
    elif options.max_retries:
        name, file = "Self-debugging solver", "self_debug"
        constants = {"RETRIES": options.max_retries, "THRESHOLD": options.retry_threshold}
    else:
        name, file = "Single-shot solver", "single_shot"
    program = packaged_text(__package__, f"programs/{file}.py")
    if info.grader.bare_answers:
        program = program.replace("async def solve(", "async def reason(") + f"\n\n{BARE_SOLVE}"
    header = "".join(f"{constant} = {value!r}\n" for constant, value in constants.items())
    return Design(name=name, candidate=Candidate(program=f"{header}\n{program}".lstrip()))
