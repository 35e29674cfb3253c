"""A stack of layers over a program: hooks that add to its prompt, and a library for its scripts."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from evolog.errors import ProgramFailed
from evolog.events.candidates import Layer
from evolog.events.tasks import Language
from evolog.runtime.host import Host
from evolog.runtime.programs import functions_in, parse

LIBRARY_END = "# --- end of the layers' library ---"
_MAX_EMISSION_CHARACTERS = 50_000

# In bash, a Python function is a command that takes text arguments and prints its result.
_BASH_WRAPPER = """{name}() {{
python3 -c "$(cat <<'EVOLOG_LIBRARY'
{library}
import json, sys
_result = {name}(*sys.argv[1:])
print(_result if isinstance(_result, str) else json.dumps(_result))
EVOLOG_LIBRARY
)" "$@"
}}"""


def live_layers(layers: Sequence[Layer]) -> list[tuple[int, Layer]]:
    """The layers that have not been rolled back, oldest first, each with its depth."""
    return [(depth, layer) for depth, layer in enumerate(layers, 2) if not layer.disabled]


@dataclass
class Library:
    """The functions of a whole stack. A newer layer's function replaces one of the same name."""

    language: Language
    python: dict[str, str] = field(default_factory=dict)
    bash: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, layers: Sequence[Layer], language: Language | None) -> Self:
        library = cls(language or "python")
        for _, layer in live_layers(layers):
            library.python |= layer.python
            library.bash |= layer.bash if language == "bash" else {}
        return library

    @property
    def names(self) -> list[str]:
        return sorted({*self.python, *self.bash})

    def listing(self, *, optional: bool) -> str:
        """What the solver is told: each function's signature and docstring, but no source."""
        if not self.names:
            return ""
        if optional:
            opening = (
                "You may answer with one fenced python block that defines solve(prompt) and "
                "returns the answer. It is run for you, and can call llm(prompt) and these:"
            )
        elif self.language == "bash":
            opening = "Your script can run these as commands. Do not define them again."
        else:
            opening = "Your code can call these functions. Do not define or import them."
        python = [_signature(name, source) for name, source in sorted(self.python.items())]
        bash = [
            "\n".join([name, *re.findall(r"(?m)^\s*#.*", source)[:5]])
            for name, source in sorted(self.bash.items())
        ]
        return "\n".join([opening, *python, *bash])

    def used_by(self, script: str) -> list[str]:
        """The functions that a script calls, directly or through each other."""
        sources, used, pending = self.python | self.bash, set[str](), [script]
        available = {n for n in sources if not re.search(rf"\bdef {re.escape(n)}\b", script)}
        while pending:
            called = available.intersection(re.findall(r"\w+", pending.pop())) - used
            used |= called
            pending += (sources[name] for name in called)
        return sorted(used)

    def attach(self, script: str) -> str:
        """The script with the library ahead of it, so that it runs anywhere."""
        python = "\n\n".join(self.python.values())
        if self.language == "bash":
            wrappers = [_BASH_WRAPPER.format(name=name, library=python) for name in self.python]
            return "\n".join([*wrappers, *self.bash.values(), LIBRARY_END, script])
        future = r"(?m)^from __future__ import .*\n"
        futures = re.findall(future, f"{python}\n{script}")
        script = re.sub(r"(?m)^(from solver_lib import .*|import solver_lib)$", "", script)
        body = f"{python}\n{LIBRARY_END}\n{script.replace('solver_lib.', '')}"
        return "".join(futures) + re.sub(future, "", body)


async def added_context(host: Host, layers: Sequence[Layer], task: Any, listing: str) -> str:
    """What the hooks emit, newest layer first, with the listing after the newest layer's part."""
    emissions: list[str] = []
    for position, (depth, layer) in enumerate(reversed(live_layers(layers))):
        if layer.pre_process:
            outer = "\n".join(filter(None, emissions)) if host.runtime.rules.outer_context else ""
            emissions.append(await _run_hook(host, depth, layer.pre_process, task, outer))
        if position == 0:
            emissions.append(listing)
    return "\n".join(filter(None, emissions))


async def _run_hook(host: Host, depth: int, hook: str, task: Any, outer_context: str) -> str:
    inputs = {"task": task, "outer_context": outer_context, "additional_context": ""}
    functions = {"examples": host.examples}
    try:
        source = f"{hook}\nadditional_context"
        emission = await host.runtime.interpreter.run(source, inputs, functions, host.seed)
        if not isinstance(emission, str):
            raise ProgramFailed("additional_context is not a string")
        if len(emission) > _MAX_EMISSION_CHARACTERS:
            raise ProgramFailed(f"additional_context is over {_MAX_EMISSION_CHARACTERS} characters")
    except ProgramFailed as failure:
        host.note(f"hook_failed:{depth}", depth=depth, error=str(failure))
        return ""
    if emission:
        host.note(f"hook:{depth}")
    return emission


def _signature(name: str, source: str) -> str:
    function = functions_in(parse(source)).get(name)
    if function is None:
        return name
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    summary = ast.get_docstring(function)
    header = f"def {name}({ast.unparse(function.args)}){returns}"
    return f'{header}:\n    """{summary}"""' if summary else header
