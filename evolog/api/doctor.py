"""Checking what a run will need. At most one call is answered, and nothing is recorded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from evolog.concurrency import blocking
from evolog.errors import EvologError, ProgramFailed
from evolog.events.models import ModelSettings
from evolog.models import dialect, formats
from evolog.models.access import OPENAI_URL, Access, find_access
from evolog.models.chat import Fault, Model, Reply, Request, conversation
from evolog.options import Conditions
from evolog.sandbox.backends import open_confinement, require_backend
from evolog.sandbox.confined import Job
from evolog.sandbox.monty import Interpreter
from evolog.tasks.catalogue import holdings
from evolog.tasks.data import benchmark_home

_TIMEOUT_S = 120
_MAX_TOKENS = 1024
_FIELDS = {"sum": "the result"}
_PROBE = Request(
    conversation("What is 2 + 3?", formats.fields_instruction(_FIELDS)),
    schema=formats.fields_schema(_FIELDS),
)
_ADVICE = {
    "unreachable": "Start the server, or give another --base-url.",
    "account": "Top up the account.",
    "refused": "Check the key, the model's name and the address.",
    "forbidden": "Check the key, the model's name and the address.",
    "bad_request": "Check the model's name.",
}


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "failed"]
    """A `note` is about something that a run can do without."""
    detail: str
    next_step: str | None = None


async def adiagnose(model: str | None = None, base_url: str | None = None) -> list[Check]:
    conditions = Conditions(base_url=base_url)
    access = find_access("solver", model or "", conditions)
    checks = [await _endpoint(access)]
    if model:
        checks += [*(await _model(access) if checks[0].status == "ok" else ()), _price(access)]
    return [*checks, await _interpreter(), await _confinement(conditions), *_extras(), _data()]


diagnose = blocking(adiagnose)


async def _endpoint(access: Access) -> Check:
    if access.url == OPENAI_URL and not access.key:
        step = "Set OPENAI_API_KEY, give --base-url, or try `evolog demo`."
        status: Literal["failed", "note"] = "failed" if access.name else "note"
        return Check("endpoint", status, "There is no key, and no endpoint but OpenAI's.", step)
    try:
        access.check()
        model = access.connect(_TIMEOUT_S)
        try:
            await model.ping()
        finally:
            await model.close()
    except (EvologError, Fault) as error:
        return _failed("endpoint", error)
    return Check("endpoint", "ok", access.url or "embedded in this process")


async def _model(access: Access) -> list[Check]:
    model = access.connect(_TIMEOUT_S)
    try:
        reply = await _probe(model, ModelSettings(name=access.name, max_tokens=_MAX_TOKENS))
    except Fault as fault:
        return [_failed("model", fault)]
    finally:
        await model.close()
    if reply.problem not in (None, "cut_off"):
        detail = f"The reply was unusable ({reply.problem.replace('_', ' ')}). {reply.text}"
        return [Check("model", "failed", detail.strip(), "Check the server, or try another model.")]
    answers = Check("model", "ok", f"{access.name} answers")
    return [answers, _token_cap(model, reply), _json_mode(model, reply)]


async def _probe(model: Model, settings: ModelSettings) -> Reply:
    """A refusal is not billed, so one answered call shows the cap's field and the JSON mode."""
    while True:
        try:
            return await model.send(_PROBE, settings)
        except Fault as fault:
            if not fault.quirk:
                raise
            model.quirks.add(fault.quirk)


def _token_cap(model: Model, reply: Reply) -> Check:
    field = dialect.cap_field(model.quirks)
    if reply.usage and reply.usage.output_tokens > _MAX_TOKENS:
        detail = f"{field} was {_MAX_TOKENS}, and the reply had {reply.usage.output_tokens} tokens."
        step = "A dollar cap cannot hold here. Use --max-calls, or another endpoint."
        return Check("token cap", "failed", detail, step)
    return Check("token cap", "ok", field)


def _json_mode(model: Model, reply: Reply) -> Check:
    mode = dialect.json_mode(model.quirks)
    if reply.problem or formats.read_reply(reply.text, _PROBE.choices, _PROBE.schema) is None:
        step = "If a run's replies come out malformed, try a stronger model."
        return Check("JSON mode", "note", "The reply was not the JSON that was asked for.", step)
    return Check("JSON mode", "ok", mode or "none, but the model gives JSON when asked")


def _price(access: Access) -> Check:
    if price := access.listed_price():
        return Check("price", "ok", f"${price.input:g} in, ${price.output:g} out, a million tokens")
    return Check("price", "note", "It is unknown.", "For a dollar cap, give --price IN,OUT.")


async def _interpreter() -> Check:
    try:
        async with Interpreter() as interpreter:
            await interpreter.run("1 + 1", {}, {})
    except (EvologError, ProgramFailed, OSError, RuntimeError) as error:
        return Check("interpreter", "failed", str(error), "Install pydantic-monty again.")
    return Check("interpreter", "ok", "programs run")


async def _confinement(conditions: Conditions) -> Check:
    try:
        require_backend(conditions)
        async with open_confinement(conditions) as confinement:
            error = (await confinement.run(Job(language="python", source="pass"))).error
    except EvologError as problem:
        error = str(problem)
    if error:
        step = "Questions are searched as with --no-run-code. Answers that are code need it."
        return Check("confinement", "note", error, step)
    return Check("confinement", "ok", "model-written code runs confined")


def _extras() -> Iterator[Check]:
    lacking: dict[str, list[str]] = {}
    for requirement in metadata.requires("evolog") or ():
        if found := re.match(r"([\w.-]+).*extra == .([\w-]+)", requirement):
            package, extra = found.groups()
            installed = any(metadata.distributions(name=package))
            lacking.setdefault(extra, []).extend([] if installed else [package])
    for extra, packages in lacking.items():
        if extra in ("dev", "bench"):  # No run uses these.
            continue
        if packages:
            step = f'If you need it, run in the evolog folder: pip install ".[{extra}]"'
            yield Check(f"extra {extra}", "note", f"It lacks {', '.join(packages)}.", step)
        else:
            yield Check(f"extra {extra}", "ok", "installed")


def _data() -> Check:
    folder, held = benchmark_home(), holdings()
    whole = [holding.suite for holding in held if holding.files == "present"]
    detail = f"{folder} holds {len(whole)} of {len(held)} suites"
    if folder.exists() and not folder.is_dir():
        return Check("data", "note", f"{folder} is a file.", "Set BENCHMARK_HOME to a folder.")
    if partial := [holding.suite for holding in held if holding.files == "partial"]:
        step = f"Run `evolog data prepare {' '.join(partial)} --download`."
        return Check("data", "note", f"{detail}, and parts of others.", step)
    if not whole:
        step = "For a benchmark, run `evolog data prepare SUITE --download`."
        return Check("data", "note", f"{detail}.", step)
    return Check("data", "ok", detail)


def _failed(name: str, error: Exception) -> Check:
    kind = error.kind if isinstance(error, Fault) else "refused"
    return Check(name, "failed", str(error), _ADVICE.get(kind, "Check the server, or try later."))
