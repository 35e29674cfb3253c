"""The golden form of an export: a hash for each file of the artifact tree, as sha256sum prints."""

import hashlib
import tempfile
from pathlib import Path

import evolog

NAME = "export.sha256"
# These depend on the version of SQLite or the look of the page, or gain fields with each release.
_UNSTABLE = ("log.db", "tables", "report.html", "manifest.json", "summary.json", "best.json")


def export_hashes(run):
    with tempfile.TemporaryDirectory() as scratch:
        evolog.open_run(run).export(scratch)
        files = {p.relative_to(scratch): p for p in Path(scratch).rglob("*") if p.is_file()}
        return "".join(
            f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {name}\n"
            for name, path in sorted(files.items())
            if name.parts[0] not in _UNSTABLE
        )


def recorded_hashes(run):
    lines = (Path(run) / NAME).read_text().splitlines(keepends=True)
    return "".join(line for line in lines if line.split()[1] not in _UNSTABLE)


def record_export(folder):
    """Write `export.sha256` beside the `log.db` in a golden folder."""
    (Path(folder) / NAME).write_text(export_hashes(folder))
