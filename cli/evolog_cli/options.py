"""The options that several commands which run a model have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from evolog.errors import BadInput
from evolog.runtime.external.sdks import SDKS
from evolog_cli.flags import Flag

PATH = click.Path(path_type=Path)
EPISODE_SETTINGS = (
    "model",
    "max_tokens",
    "model_options",
    "task_calls",
    "episode_budget_usd",
    "run_code",
)

out_option = click.option(
    "--out", type=PATH, metavar="RUN", help="The new run's folder. [runs/TIME]"
)
grader_option = click.option("--grader", help="A grader's name, or your own as file.py:function.")
rubric_option = click.option("--rubric", help="What the judge grader scores by.")
tool_option = click.option(
    "--tool", "tools", multiple=True, help="Your function as a tool: file.py:function."
)
config_option = click.option("--config", type=PATH, help="A TOML file of options.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
# Only a search asks for confirmation, but scripts may pass this to any command that spends.
ignored_yes = click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)


def protocol_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--state-out", type=PATH, help="Where the members' notes go.")(command)
    command = click.option("--state", type=PATH, help="Notes to start from.")(command)
    return click.option(
        "--protocol",
        "continual",
        type=click.Choice(["standard", "continual"]),
        callback=lambda _context, _option, protocol: protocol == "continual",
        help="Under continual, members carry notes from task to task. [standard]",
    )(command)


def agent_options(command: Callable[..., None]) -> Callable[..., None]:
    option = partial(click.option, cls=Flag, heading="Your own agent")
    limit = "Seconds that it may take on a task, besides waiting for the model. [300]"
    command = option("--agent-timeout", type=float, metavar="X", help=limit)(command)
    usage = "A command that reads the task from stdin and prints its answer."
    command = option("--agent-command", metavar="CMD", help=usage)(command)
    usage = "A function of the task's prompt, as file.py:function."
    return option("--agent", help=usage)(command)


def base_solver_options(command: Callable[..., None]) -> Callable[..., None]:
    option = partial(click.option, cls=Flag, heading="External agents")
    usage = "The interpreter that has its SDK. [EVOLOG_OPENHANDS_PYTHON, EVOLOG_TERMINUS2_PYTHON]"
    command = option("--base-solver-python", metavar="PATH", help=usage)(command)
    usage = "A published agent that works in each Harbor task's container."
    return option("--base-solver", type=click.Choice(list(SDKS)), help=usage)(command)


def named_prompts(_context: object, _option: object, pairs: Sequence[str]) -> dict[str, str]:
    prompts = {}
    for name, _, text in (pair.partition("=") for pair in pairs):
        if name in prompts:
            raise BadInput(f"--prompt {name} is given twice. Give each prompt its own name.")
        try:
            prompts[name] = Path(text[1:]).read_text("utf-8-sig") if text[:1] == "@" else text
        except (OSError, ValueError) as error:
            raise BadInput(f"The file of --prompt {name} cannot be read: {error}") from None
    return prompts
