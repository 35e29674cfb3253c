"""Reading programs, blocks and bundles that a user gives as candidates."""

import os
from pathlib import Path

import orjson
from pydantic import ValidationError

from evolog.errors import BadInput, ProgramFailed, describe
from evolog.events.candidates import Bundle, Candidate, Design
from evolog.log.format import LOG_NAME
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.bundle import bundle_of
from evolog.projections.setup import Setup
from evolog.report.source import INCOMPLETE
from evolog.runtime.blocks import BLOCKS
from evolog.runtime.compiler import compile_blocks
from evolog.runtime.programs import prepare

Start = str | os.PathLike[str] | Design | Bundle
MAX_BUNDLE_BYTES = 256 * 2**20


def read_bundle(source: str | os.PathLike[str]) -> Bundle:
    """The bundle in a file, or in a run's folder."""
    path = Path(source) / "best.json" if Path(source).is_dir() else Path(source)
    if (Path(source) / LOG_NAME).is_file():
        with Log(Path(source)) as log:
            archive = Archive.of(log)
            # A kill may have come before the file was brought up to date.
            if archive.best and not (archive.finished or log.missing_part()):
                return bundle_of(Setup.of(log), archive, archive.best)
    content = _json(path)
    if isinstance(content, dict) and isinstance(form := content.get("format"), int) and form > 1:
        raise BadInput(f"{path} was written by a newer evolog (format {form}). Upgrade evolog.")
    try:
        return Bundle.model_validate(content)
    except ValidationError as error:
        raise BadInput(
            f"{path} is not a bundle ({describe(error)}). Give a run's best.json."
        ) from None


def read_start(start: Start, *, bare_answers: bool = False) -> Design | Bundle:
    if isinstance(start, Design | Bundle):
        return start
    if isinstance(bundle := getattr(start, "bundle", None), Bundle):  # A loaded agent.
        return bundle
    if not isinstance(start, str | os.PathLike):
        raise BadInput(f"A candidate is the path of a program, a bundle or a run, not {start!r}.")
    path = Path(start)
    if path.is_dir():
        return read_bundle(path)
    if path.suffix.lower() != ".json":
        return Design(name=path.stem, candidate=Candidate(program=_program(path)))
    content = _json(path)
    if not (isinstance(content, dict) and "block" in content):
        return read_bundle(path)
    try:
        block = BLOCKS.validate_python(content)
    except ValidationError as error:
        raise BadInput(f"The blocks in {path} are not valid: {describe(error)}") from None
    return Design(name=path.stem, candidate=compile_blocks(block, answer_only=bare_answers))


def as_design(start: Design | Bundle) -> Design:
    return (
        start if isinstance(start, Design) else Design(name=start.name, candidate=start.candidate)
    )


def _program(path: Path) -> str:
    try:
        source = _bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
        if source.startswith(INCOMPLETE):
            raise ProgramFailed("it has layers, prompts or tools. Give the best.json beside it.")
        prepare(source)
    except (ProgramFailed, UnicodeDecodeError) as error:
        raise BadInput(f"{path} cannot be used as a program: {error}") from None
    return source


def _json(path: Path) -> object:
    try:
        return orjson.loads(_bytes(path).decode("utf-8-sig"))
    except ValueError as error:
        raise BadInput(f"{path} is not valid JSON ({error}). Give a run's best.json.") from None


def _bytes(path: Path) -> bytes:
    if not path.is_file():
        raise BadInput(f"There is no file {path}.")
    if path.stat().st_size > MAX_BUNDLE_BYTES:
        raise BadInput(f"{path} is over {MAX_BUNDLE_BYTES // 2**20} MiB, which no candidate is.")
    return path.read_bytes()
