"""The root of the search: one agent, with templates and prompts for its descendants to use."""

from evolog.engine.method import RunInfo
from evolog.events.candidates import Design, Profile
from evolog.methods.tool_user import single_agent
from evolog.runtime.organisation import CREATE_TOOL, ROOT

_PROMPTS = {
    "agent": "You are one member of a team. Do your own part, and say what you are unsure of.",
    "factory": "Design the member or stage that would close the gap in the work so far.",
    "review": "Check the work you are shown against the task. Name any mistake, and correct it.",
    "integrate": "Where the reports disagree, decide by their evidence, and give one answer.",
    "retrieve": "Choose the member who is best placed to do the next piece of work.",
}


def root_design(info: RunInfo) -> Design:
    code = ("python",) if info.settings.run_code else ()
    design = single_agent(info, ("arithmetic", *code, CREATE_TOOL))
    solver = design.candidate.profiles[ROOT]
    profiles = {
        ROOT: solver,
        "solver": solver,
        "reviewer": Profile(objective="Find and correct the mistakes in another member's work."),
        "independent": Profile(
            objective="Solve the task from the beginning, by a route of your own.",
            reasoning="react",
            tools=solver.tools,
        ),
    }
    candidate = design.candidate.revised(prompts=_PROMPTS, profiles=profiles)
    return design.model_copy(update={"candidate": candidate})
