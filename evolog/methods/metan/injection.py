"""Reading Omega's reply as a new layer and the layers that it rolls back."""

import re
from dataclasses import dataclass, field

from evolog.engine.desk import Desk
from evolog.errors import ProgramFailed
from evolog.events.candidates import Candidate, Layer
from evolog.runtime.layers import Library, live_layers
from evolog.runtime.programs import functions_in, parse
from evolog.sandbox.confined import Job
from evolog.text import clip, fenced_blocks

_MAX_SOURCE_CHARACTERS = 30_000
_MAX_FUNCTIONS = 20


@dataclass
class Injection:
    rationale: str = ""
    hook: str | None = None
    python: dict[str, str] = field(default_factory=dict)
    bash: dict[str, str] = field(default_factory=dict)
    rollbacks: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was dropped and why, for the next Omega to read."""

    @property
    def is_empty(self) -> bool:
        return not (self.hook or self.python or self.bash or self.rollbacks)

    def applied_to(self, parent: Candidate) -> Candidate:
        layers = [
            layer.model_copy(update={"disabled": True}) if depth in self.rollbacks else layer
            for depth, layer in enumerate(parent.layers, 2)
        ]
        new = Layer(
            rationale=self.rationale, pre_process=self.hook, python=self.python, bash=self.bash
        )
        return parent.revised(layers=(*layers, new))


def read_injection(reply: str, parent: Candidate, *, python: bool, bash: bool) -> Injection:
    """Whatever cannot be used is dropped alone, with a note."""
    injection = Injection()
    for label, body in fenced_blocks(reply):
        kind, _, name = label.partition(":")
        try:
            if len(body) > _MAX_SOURCE_CHARACTERS:
                raise ProgramFailed(f"it is over {_MAX_SOURCE_CHARACTERS} characters long")
            if kind == "rationale":
                injection.rationale = injection.rationale or clip(body.strip(), 2000)
            elif kind == "pre_process" and injection.hook is None:
                injection.hook = body if parse(body).body else None
            elif kind == "rollback":
                injection.rollbacks += _depths(f"{name} {body}", parent, injection.rollbacks)
            elif kind in ("solver_lib", "solver_lib_bash"):
                if not (python if kind == "solver_lib" else bash):
                    raise ProgramFailed("this run has no such library")
                _add_function(injection, kind, name, body)
        except ProgramFailed as failure:
            injection.notes.append(f"The {clip(label, 80)} block was dropped: {failure}")
    return injection


async def drop_broken_functions(desk: Desk, injection: Injection, parent: Candidate) -> None:
    """Define each new function once, so that a broken one never hides an older one that works."""
    working = Library.of(injection.applied_to(parent).layers[:-1], "python").python
    for name, source in sorted(injection.python.items()):
        together = Library("python", {**working, name: source}).attach("")
        if error := await desk.run_error(Job(language="python", source=together)):
            del injection.python[name]
            injection.notes.append(f"The function {name} was dropped: {error}")
        else:
            working[name] = source
    for name, source in list(injection.bash.items()):
        if error := await desk.run_error(
            Job(language="bash", source=f"{source}\ndeclare -F {name}")
        ):
            del injection.bash[name]
            injection.notes.append(f"The bash function {name} was dropped: {error}")


def _add_function(injection: Injection, kind: str, label: str, source: str) -> None:
    if len(injection.python) + len(injection.bash) >= _MAX_FUNCTIONS:
        raise ProgramFailed(f"a layer has at most {_MAX_FUNCTIONS} functions")
    if kind == "solver_lib_bash":
        if not re.fullmatch(r"[A-Za-z_]\w{0,63}", label, re.ASCII):
            raise ProgramFailed("its name is not a plain word")
        injection.bash[label] = source
        return
    defined = list(functions_in(parse(source)))
    if not defined or "solve" in defined:
        raise ProgramFailed("it must define a function, and none named solve")
    injection.python[label if label in defined else defined[0]] = source


def _depths(text: str, parent: Candidate, already: list[int]) -> list[int]:
    live = dict(live_layers(parent.layers))
    named = [int(n) for n in re.findall(r"(?im)(?:^|layer|depth|,)[\s_#dL-]{0,3}(\d{1,3})\b", text)]
    for depth, layer in live.items():
        if not named and {*layer.python, *layer.bash} & set(text.split()):
            named.append(depth)
    if not (depths := [depth for depth in dict.fromkeys(named) if depth in live]):
        choices = ", ".join(f"layer {depth}" for depth in live) or "there is none"
        raise ProgramFailed(f"it names no layer that is in force ({choices})")
    return [depth for depth in depths if depth not in already]
