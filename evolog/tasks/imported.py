"""A user's copy of a benchmark that has no pins, kept in the shared folder.

The first import records each file's hash, and from then on only those files are accepted. Nothing
outside the source folder is read, and nothing takes its place until all of it has been copied.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from evolog.canonical import canonical_json
from evolog.errors import BadInput
from evolog.tasks.data import benchmark_home, file_hash, read_file

_SKIPPED = (".git", ".cache", ".venv", "__pycache__", ".DS_Store")
_MAX_FILES = 200_000

Hashes = dict[str, str]
"""The SHA-256 of each file, by its path in the folder."""


def is_imported(suite: str) -> bool:
    return _manifest(suite).is_file()


def recorded(suite: str) -> Hashes:
    if not is_imported(suite):
        raise BadInput(f"{suite} is not imported. Run `evolog data prepare {suite} --source DIR`.")
    try:
        return TypeAdapter(Hashes).validate_json(read_file(_manifest(suite)))
    except ValidationError:
        raise BadInput(f"{_manifest(suite)} is damaged. Delete it, and import again.") from None


def import_copy(suite: str, source: Path) -> None:
    home = benchmark_home()
    if home.resolve().is_relative_to(source.resolve()):
        raise BadInput(f"{source} holds the shared folder. Name the folder of {suite} alone.")
    files = _files(source)
    if not files:
        raise BadInput(f"{source} holds no files. Name a copy of {suite} with --source.")
    try:
        _manifest(suite).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home, prefix=".import-") as scratch:
            draft, manifest = Path(scratch, "new"), Path(scratch, "manifest")
            for name, path in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / name)
            hashes = _hashes(draft)
            if is_imported(suite) and (difference := _difference(hashes, recorded(suite))):
                raise BadInput(
                    f"{source} is not the copy of {suite} that was imported: {difference}. To keep "
                    f"another release, set another BENCHMARK_HOME or delete {_manifest(suite)}."
                )
            if (home / suite).exists():
                if not is_imported(suite):
                    raise BadInput(f"{home / suite} is in the way. Move it out of {home}.")
                (home / suite).rename(Path(scratch, "old"))
            manifest.write_bytes(canonical_json(hashes, indent=True))
            manifest.replace(_manifest(suite))
            draft.rename(home / suite)
    except OSError as error:
        raise BadInput(f"Cannot copy {source} to {home}: {error}. Fix this and retry.") from None


def verify(suite: str, folder: Path | None = None) -> None:
    expected, folder = recorded(suite), folder or benchmark_home() / suite
    if difference := _difference(_hashes(folder), expected):
        raise BadInput(
            f"{folder} is not as {suite} was imported: {difference}. "
            f"Restore it from the original: evolog data prepare {suite} --source DIR"
        )


def _manifest(suite: str) -> Path:
    return benchmark_home() / "manifests" / f"{suite}.json"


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
