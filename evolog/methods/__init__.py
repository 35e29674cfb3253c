"""The search methods, by name. Other packages add theirs as `evolog.methods` entry points."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from evolog.errors import BadInput
from evolog.installation import plugins

if TYPE_CHECKING:
    from evolog.engine.method import Method

_BUILT_IN = {
    "reflect": "evolog.methods.reflect.method:Reflect",
    "adas": "evolog.methods.adas.method:Adas",
    "mflow": "evolog.methods.mflow.method:MFlow",
    "metan": "evolog.methods.metan.method:MetaN",
}


def method_names() -> list[str]:
    return list({**_BUILT_IN, **plugins("methods")})


def find_method(name: str) -> type["Method"]:
    target = _BUILT_IN.get(name) or plugins("methods").get(name)
    if target is None:
        raise BadInput(f"There is no method {name!r}. Choose one of {', '.join(method_names())}.")
    method: type[Method] = resolve_name(target)
    return method
