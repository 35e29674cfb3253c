"""Terminus 2: Harbor's agent, which types into a tmux session in the container."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from . import link

# isort: split
from harbor.agents.terminus_2 import Terminus2
from harbor.environments.base import ExecResult
from harbor.models.agent.context import AgentContext

_TIMED_OUT = 124


class Container:
    """The part of a Harbor environment that Terminus 2 uses."""

    default_user = None
    session_id = "task"

    async def exec(
        self, command: str, user: str | None = None, timeout_sec: float | None = None
    ) -> ExecResult:
        code, text = link.execute(command, timeout_sec, "0" if user == "root" else user)
        return ExecResult(
            stdout=text, stderr=text, return_code=_TIMED_OUT if code is None else code
        )


class Reporting(Terminus2):  # type: ignore[misc]
    async def _execute_commands(self, *arguments: Any) -> tuple[bool, str]:
        timed_out, screen = await super()._execute_commands(*arguments)
        link.report(screen)
        return timed_out, screen


async def solve(prompt: str, model: str) -> None:
    with tempfile.TemporaryDirectory() as logs:
        agent = Reporting(
            Path(logs),
            model,
            api_base=link.BASE_URL,
            record_terminal_session=False,
            llm_kwargs={"timeout": link.PATIENCE_S},
        )
        container = Container()
        # A program may run the agent twice in one episode.
        await container.exec(f"tmux kill-session -t {agent.name()}")
        await agent.setup(container)
        link.begin()
        await agent.run(prompt, container, AgentContext())


if __name__ == "__main__":
    with asyncio.Runner() as runner:  # One loop, to which LiteLLM's clients stay bound.
        link.serve(lambda prompt, model: runner.run(solve(prompt, model)))
