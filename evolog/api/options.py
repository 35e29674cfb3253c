"""One flat set of options for flags, keyword arguments and config files.

An option comes from the first of these that sets it: the caller, the config file's block for the
suite, its defaults block, the suite's own defaults, the method, the code.
"""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evolog.errors import BadInput, describe
from evolog.events.settings import Conditions, Settings
from evolog.methods import find_method, method_names
from evolog.models.local import LOCAL_PREFIX
from evolog.tasks.files import Columns
from evolog.tasks.suites import SuiteOptions, find_suite, suites_taking
from evolog.trust import trust_addresses

M = TypeVar("M", bound=BaseModel)

_GROUPS = (Settings, Conditions, Columns, SuiteOptions)
_OTHERS = ("grader", "rubric", "description")
INTERNAL = ("method_options", "offline")
# A model of this size that has not finished by now is going round in circles.
_EMBEDDED_DEFAULTS = {"max_tokens": 512, "concurrency": 8}


@dataclass(frozen=True)
class Options:
    values: dict[str, Any]
    of_suites: dict[str, Any] = field(default_factory=dict)
    """Those that only some suites take."""

    def get(self, name: str) -> Any:
        return self.values.get(name)

    def pick(self, model: type[M], **fixed: object) -> M:
        """The options that are fields of a model, as that model."""
        own = {name: value for name, value in self.values.items() if name in model.model_fields}
        try:
            return model.model_validate(own | fixed)
        except ValidationError as error:
            raise BadInput(f"Check the options. {_as_flags(describe(error), model)}.") from None

    def settings(self, **fallbacks: object) -> Settings:
        if not (model := self.get("model") or fallbacks.get("model")):
            raise BadInput("Name the model that solves the tasks with --model.")
        method = find_method(self.get("method") or "adas")
        embedded = _EMBEDDED_DEFAULTS if str(model).startswith(LOCAL_PREFIX) else {}
        chosen = {**fallbacks, **self.values}
        filled = Options({**embedded, **method.defaults, **chosen})
        own = filled.pick(method.Options).model_dump(mode="json")
        settings = filled.pick(Settings, method_options=own)
        published = {name: n for name, n in method.published.items() if name not in chosen}
        return settings.model_copy(update=published) if settings.exhaustive else settings

    def conditions(self, settings: Settings, earlier: Conditions | None = None) -> Conditions:
        embedded = _EMBEDDED_DEFAULTS if settings.model.startswith(LOCAL_PREFIX) else {}
        conditions = Options({**embedded, **dict(earlier or ()), **self.values}).pick(Conditions)
        trust_addresses(self.values)
        return conditions


def resolve(
    given: Mapping[str, Any],
    config: str | Path | None = None,
    suite: str | None = None,
    *,
    profile: bool = True,
    method: str = "adas",
) -> Options:
    given = {name: value for name, value in given.items() if value is not None}
    configured = _applicable(_read(Path(config)), suite) if config else {}
    values = dict(find_suite(suite).defaults if suite and profile else {}) | configured | given
    method = values.get("method", method)
    known = _common_names() | set(find_method(method).Options.model_fields)
    of_suites = {}
    for name in [name for name in values if name not in known]:
        owners = [m for m in method_names() if name in find_method(m).Options.model_fields]
        if name in given and owners:
            raise BadInput(f"{flag(name)} is an option of --method {owners[0]}, not of {method}.")
        if not owners and name not in INTERNAL and suites_taking(name):
            of_suites[name] = values[name]
        elif not owners:
            close = difflib.get_close_matches(name, sorted(known), 1)
            advice = f"Did you mean {close[0]!r}?" if close else "See `evolog search --help`."
            raise BadInput(f"There is no option {name!r}. {advice}")
        del values[name]
    return Options(values, of_suites)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_flags(problems: str, model: type[BaseModel]) -> str:
    names = "|".join(model.model_fields)
    worded = re.sub(rf"(?:^|(?<=; ))({names})[.\w]*:", lambda found: f"{flag(found[1])}:", problems)
    return worded.replace("Input should", "it should")


def _common_names() -> set[str]:
    return {*_OTHERS, *(name for group in _GROUPS for name in group.model_fields)} - set(INTERNAL)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"The config file {path} cannot be read as TOML: {error}") from None


def _applicable(config: dict[str, Any], suite: str | None) -> dict[str, Any]:
    """Keys outside any block count as defaults."""
    loose = {name: value for name, value in config.items() if name not in ("defaults", "suites")}
    try:
        merged = loose | config.get("defaults", {}) | config.get("suites", {}).get(suite, {})
    except (TypeError, AttributeError):
        raise BadInput("A config file has the blocks [defaults] and [suites.NAME].") from None
    return {name.replace("-", "_"): value for name, value in merged.items()}
