"""The artifact tree, which is the same for every method. It holds one candidate's episodes in
memory at a time, and one call. docs/export.md describes its files."""

import re
from collections.abc import Iterable
from pathlib import Path

from evolog.canonical import canonical_json, digest
from evolog.events.base import Frozen
from evolog.events.effects import EpisodeFinished, episode_key
from evolog.log.reader import Log
from evolog.projections.archive import Archive, Entry
from evolog.projections.calls import every_call
from evolog.projections.episodes import Episodes, Transcript
from evolog.projections.oracle import TaskBests
from evolog.projections.setup import Setup
from evolog.projections.stack import Stack
from evolog.queries.copying import Copied, find_copies
from evolog.queries.cost import Cost
from evolog.queries.dossier import Dossier
from evolog.queries.record import Manifest, Proposal, State
from evolog.report.artifacts import write_file
from evolog.report.source import readable
from evolog.tasks.graders import make_grader

_SUFFIXES = {"python": ".py", "bash": ".sh"}


def file_name(name: str) -> str:
    """A plain name for any text. Two texts never share one, even where letter case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60].strip("-")
    return name if plain and plain == name else f"{plain or 'x'}.{digest(name)}"


class Documents:
    def __init__(self, log: Log, folder: Path) -> None:
        self._log, self._folder = log, folder
        self._setup, self._archive = Setup.of(log), Archive.of(log)
        self._episodes = Episodes(log, self._archive)
        self._grader = make_grader(self._setup.suite.grader)

    def write(self) -> None:
        self._write("manifest.json", Manifest.of(self._setup, self._archive))
        self._write("state.json", State.of(self._archive))
        self._write("oracle.json", self._oracle())
        self._write("cost.json", Cost.of(self._log))
        self._write_lines("proposals.jsonl", map(Proposal.of, self._archive.proposals))
        self._write_lines("calls.jsonl", every_call(self._log))
        entries = self._archive.entries.values()
        copies = find_copies(self._setup, self._archive, (entry.candidate for entry in entries))
        for entry, copied in zip(entries, copies, strict=True):
            self._candidate(entry, copied)

    def _candidate(self, entry: Entry, copied: tuple[Copied, ...]) -> None:
        place = f"archive/{file_name(entry.id)}"
        source, episodes = readable(entry.candidate), self._episodes
        dossier = Dossier.assemble(self._archive, entry, episodes, copied, source=source)
        self._write(f"{place}/candidate.json", dossier)
        self._write(f"{place}/candidate.py", source)
        transcripts = (
            Transcript.of(self._setup, episode, self._grader.extract)
            for episode in episodes.all(entry)
        )
        self._write_lines(f"{place}/traces.jsonl", transcripts)
        stack = Stack.of(self._log, self._archive, entry)
        self._write(f"{place}/stack.json", stack)
        for layer in stack.layers:
            if layer.hook:
                self._write(f"{place}/layers/{layer.depth}/pre_process.py", layer.hook)
            for function in layer.functions:
                name = file_name(function.name) + _SUFFIXES[function.language]
                self._write(f"{place}/layers/{layer.depth}/library/{name}", function.source)

    def _oracle(self) -> TaskBests:
        """For problems, this also writes each task's best script."""
        oracle, language = TaskBests.of(self._archive, self._episodes), self._grader.language
        if not self._setup.suite.problems:
            return oracle
        bests = dict(oracle.tasks)
        for task_id, best in oracle.tasks.items():
            key = episode_key(best.candidate_id, task_id, best.repeat)
            episode = self._log.find(EpisodeFinished, key)
            if episode and (script := self._grader.extract(self._log.text(episode.result))):
                name = f"per_task_best/{file_name(task_id)}{_SUFFIXES.get(language or '', '.txt')}"
                self._write(name, script)
                bests[task_id] = best.model_copy(update={"script": name})
        return oracle.model_copy(update={"tasks": bests})

    def _write(self, name: str, content: Frozen | str) -> None:
        if isinstance(content, str):
            write_file(self._folder / name, content.removesuffix("\n").encode() + b"\n")
        else:
            write_file(self._folder / name, canonical_json(content, indent=True))

    def _write_lines(self, name: str, rows: Iterable[Frozen]) -> None:
        with (self._folder / name).open("wb") as file:
            file.writelines(canonical_json(row) + b"\n" for row in rows)
