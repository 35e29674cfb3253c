"""The commands that put a bundle to work."""

import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from evolog.api.deploy import load_bundle
from evolog.concurrency import blocking
from evolog.options import Conditions, Settings
from evolog.text import counted, dollars
from evolog_cli.flags import Sectioned, flags
from evolog_cli.options import (
    agent_options,
    ignored_yes,
    protocol_options,
    tool_option,
)
from evolog_cli.text import say, say_json

bundle_option = click.option("--bundle", required=True, help="A best.json, or a run's folder.")


@click.command(cls=Sectioned)
@bundle_option
@click.option("--question", required=True, help="The question, or - to read it from stdin.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result, usage and trace.")
@tool_option
@protocol_options
@ignored_yes
@agent_options
@flags(Settings, "The model", command="infer")
@flags(Conditions, "Endpoints and caps", command="infer")
def infer(
    bundle: str,
    question: str,
    as_json: bool,
    continual: bool,
    state: Path | None,
    state_out: Path | None,
    **options: Any,
) -> None:
    """Answer one question with a bundle."""
    if question == "-":
        question = sys.stdin.read()
    agent = load_bundle(bundle, **options)
    answer = agent.infer(question, continual=continual, state=state, state_out=state_out)
    if as_json:
        return say_json(answer)
    say(answer.answer)
    cost = "cost unknown" if answer.cost_usd is None else dollars(answer.cost_usd)
    return say(f"{counted(answer.calls, 'call')}, {cost}", err=True)


@click.command(cls=Sectioned)
@bundle_option
@click.option(
    "--host", default="127.0.0.1", help="Beyond loopback, set EVOLOG_SERVE_TOKEN. [127.0.0.1]"
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 for any. [8000]"
)
@tool_option
@ignored_yes
@agent_options
@flags(Settings, "The model", command="infer")
@flags(Conditions, "Endpoints and caps", command="infer")
def serve(bundle: str, host: str, port: int, **options: Any) -> None:
    """Offer a bundle as an OpenAI-compatible endpoint, and print its base URL."""
    from evolog.bridge.serving import serve_forever  # Importing aiohttp would slow `infer` down.

    agent = load_bundle(bundle, **options)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        blocking(serve_forever)(agent, host, port, say, partial(say, err=True))
