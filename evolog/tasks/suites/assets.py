"""Benchmarks that the shared folder keeps for other tools, with no split or grader in evolog.

The first import records each file's hash, and from then on only those files are accepted. Nothing
outside the source folder is read, and nothing takes its place until all of it has been copied.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter, ValidationError

from evolog.canonical import canonical_json
from evolog.errors import BadInput
from evolog.tasks.data import benchmark_home, file_hash, read_file
from evolog.tasks.suites.base import SuiteOptions

ASSETS = ("gaia", "tau3")
_SKIPPED = (".git", ".cache", ".venv", "__pycache__", ".DS_Store")
_MAX_FILES = 200_000

Hashes = dict[str, str]
"""The SHA-256 of each file, by its path in the folder."""


def refuse_search(options: SuiteOptions, seed: int) -> NoReturn:
    raise BadInput(
        f"{' and '.join(ASSETS)} have no split or grader: evolog only keeps their files (`evolog "
        "data prepare NAME --source DIR`). To search, give a task file and a --grader of your own."
    )


def is_imported(asset: str) -> bool:
    return _manifest(asset).is_file()


def recorded(asset: str) -> Hashes:
    if not is_imported(asset):
        raise BadInput(f"{asset} is not imported. Run `evolog data prepare {asset} --source DIR`.")
    try:
        return TypeAdapter(Hashes).validate_json(read_file(_manifest(asset)))
    except ValidationError:
        raise BadInput(f"{_manifest(asset)} is damaged. Delete it, and import again.") from None


def import_copy(asset: str, source: Path) -> None:
    home = benchmark_home()
    if home.resolve().is_relative_to(source.resolve()):
        raise BadInput(f"{source} holds the shared folder. Name the folder of {asset} alone.")
    files = _files(source)
    if not files:
        raise BadInput(f"{source} holds no files. Name a copy of {asset} with --source.")
    try:
        _manifest(asset).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home, prefix=".import-") as scratch:
            draft, manifest = Path(scratch, "new"), Path(scratch, "manifest")
            for name, path in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / name)
            hashes = _hashes(draft)
            if is_imported(asset) and (difference := _difference(hashes, recorded(asset))):
                raise BadInput(
                    f"{source} is not the copy of {asset} that was imported: {difference}. To keep "
                    f"another release, set another BENCHMARK_HOME or delete {_manifest(asset)}."
                )
            if (home / asset).exists():
                if not is_imported(asset):
                    raise BadInput(f"{home / asset} is in the way. Move it out of {home}.")
                (home / asset).rename(Path(scratch, "old"))
            manifest.write_bytes(canonical_json(hashes, indent=True))
            manifest.replace(_manifest(asset))
            draft.rename(home / asset)
    except OSError as error:
        raise BadInput(f"Cannot copy {source} to {home}: {error}. Fix this and retry.") from None


def verify(asset: str, folder: Path | None = None) -> None:
    expected, folder = recorded(asset), folder or benchmark_home() / asset
    if difference := _difference(_hashes(folder), expected):
        raise BadInput(
            f"{folder} is not as {asset} was imported: {difference}. "
            f"Restore it from the original: evolog data prepare {asset} --source DIR"
        )


def _manifest(asset: str) -> Path:
    return benchmark_home() / "manifests" / f"{asset}.json"


def _difference(found: Hashes, expected: Hashes) -> str | None:
    for name in sorted(found | expected):
        if found.get(name) != expected.get(name):
            how = "missing" if name not in found else "changed" if name in expected else "new"
            return f"{name!r} is {how}"
    return None


def _hashes(folder: Path) -> Hashes:
    return {name: file_hash(path) for name, path in _files(folder).items()}


def _files(folder: Path) -> dict[str, Path]:
    files = {}
    for path in _walk(folder):
        name, target = path.relative_to(folder).as_posix(), Path(os.path.realpath(path))
        if not target.is_relative_to(folder.resolve()):
            raise BadInput(f"The link {name!r} leaves {folder}. Put the file itself in its place.")
        if _holds_keys(path) or _holds_keys(target):
            raise BadInput(f"{name!r} may hold keys. Move it out of {folder}.")
        if not target.is_file() or not name.isprintable():
            raise BadInput(
                f"{name!r} is not a plain file with a plain name. Move it out of {folder}."
            )
        files[name] = target
        if len(files) > _MAX_FILES:
            raise BadInput(
                f"{folder} holds over {_MAX_FILES} files. Name the benchmark's own folder."
            )
    return files


def _walk(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(path for path in folder.iterdir() if path.name not in _SKIPPED)
    except OSError as error:
        raise BadInput(f"Cannot read the folder {folder}: {error.strerror}.") from None
    for path in entries:
        yield from _walk(path) if path.is_dir() and not path.is_symlink() else [path]


def _holds_keys(path: Path) -> bool:
    name = path.name.lower()
    return (name.endswith(".env") or name.startswith(".env.")) and name != ".env.example"
