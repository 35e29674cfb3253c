"""Loading and calling the user's own functions. They are trusted, and run on the host."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from evolog.canonical import digest
from evolog.errors import BadInput

Function = Callable[..., Any]


class Loader:
    """Runs each file once, so that the functions taken from it share its globals."""

    def __init__(self) -> None:
        self._run_once = cache(_run)

    def function(self, reference: str | Function) -> Function:
        """The function itself, or the one that `file.py:function` names."""
        if callable(reference):
            return reference
        file, _, name = str(reference).rpartition(":")
        path = Path(file).expanduser()
        if not file:
            raise BadInput(f"Name the function as well as its file, as in {reference}:function.")
        if not path.is_file():
            raise BadInput(f"There is no file {file!r}. Name a function as file.py:function.")
        try:
            function: Function | None = getattr(self._run_once(path.resolve()), name, None)
        except (Exception, SystemExit) as error:
            raise BadInput(f"{file} cannot be loaded: {type(error).__name__}: {error}") from error
        if not callable(function):
            raise BadInput(f"{file} defines no function {name!r}. Name one as {file}:function.")
        return function


def absolute(reference: str) -> str:
    file, _, name = reference.rpartition(":")
    return f"{Path(file).expanduser().resolve()}:{name}"


def source_hash(function: Function | str) -> str | None:
    """Of the whole file that a reference names, or of a function's own source."""
    if isinstance(function, str):
        return digest(Path(function.rpartition(":")[0]).expanduser().read_bytes().hex())
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(function))
    return None


async def call(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function without holding up the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _run(path: Path) -> ModuleType:
    """A file as it now is. It can import its neighbours, and from the package that it is in."""
    root = next((f for f in path.parents if not (f / "__init__.py").exists()), path.parent)
    for folder in map(str, (root, path.parent)):
        if folder not in sys.path:
            sys.path.append(folder)
    # Type hints and pickles look a module up by its name, which must hide no other's.
    module = sys.modules[f"user_{path.stem}"] = ModuleType(f"user_{path.stem}")
    module.__file__, module.__package__ = str(path), ".".join(path.parent.relative_to(root).parts)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
