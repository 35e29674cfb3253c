"""OpenHands: the SDK's agent, prompt and condenser, with a terminal that is in the container.

The tools of `openhands-tools` act on the machine that they run on, so none of them is loaded.
"""

import tempfile
from typing import Self

from . import link

# isort: split
from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.sdk.context.condenser import default_condenser
from openhands.sdk.conversation.response_utils import get_agent_final_response
from openhands.sdk.tool import Action, Observation, ToolDefinition, ToolExecutor, register_tool
from pydantic import Field

_DESCRIPTION = (
    "Runs bash on the task's machine, without input, and gives the exit code and the output. Use "
    "it to read and edit files too. Files last between calls, but the directory and variables do "
    "not. Redirect the output of what you leave running."
)


class TerminalAction(Action):  # type: ignore[misc]
    command: str = Field(description="The commands to run.")
    timeout: float = Field(120, gt=0, description="Seconds after which they are stopped.")


class TerminalObservation(Observation):  # type: ignore[misc]
    pass


class TerminalExecutor(ToolExecutor):  # type: ignore[misc]
    def __call__(self, action: TerminalAction, conversation: object = None) -> Observation:
        code, text = link.execute(action.command, action.timeout)
        shown = f"exit code: {'none, as it was stopped' if code is None else code}\n{text}"
        link.report(f"$ {action.command}\n{shown}")
        return TerminalObservation.from_text(shown)


class TerminalTool(ToolDefinition[TerminalAction, TerminalObservation]):  # type: ignore[misc]
    @classmethod
    def create(cls, conv_state: object = None) -> list[Self]:
        kinds = {"action_type": TerminalAction, "observation_type": TerminalObservation}
        return [cls(description=_DESCRIPTION, executor=TerminalExecutor(), **kinds)]


def solve(prompt: str, model: str) -> None:
    llm = LLM(
        model=model,
        base_url=link.BASE_URL,
        api_key=link.API_KEY,
        api_mode="chat",
        timeout=link.PATIENCE_S,
        stream_idle_timeout=None,
        num_retries=0,
        caching_prompt=False,
        # The key is random, so no request would match an earlier one.
        capability_overrides={"supports_prompt_cache_key": False},
    )
    agent = Agent(
        llm=llm,
        tools=[Tool(name=TerminalTool.name)],
        system_prompt_kwargs={"cli_mode": True},
        condenser=default_condenser(llm.model_copy(update={"usage_id": "condenser"})),
    )
    with tempfile.TemporaryDirectory() as empty:
        # --task-calls is the limit on its turns.
        talk = Conversation(agent, workspace=empty, visualizer=None, max_iteration_per_run=10**6)
        try:
            talk.send_message(prompt)
            link.begin()
            talk.run()
            link.report(get_agent_final_response(talk.state.events))
        finally:
            talk.close()


if __name__ == "__main__":
    register_tool(TerminalTool.name, TerminalTool)
    link.serve(solve)
