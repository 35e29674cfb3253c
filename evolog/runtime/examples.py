"""Solved tasks for programs to put in their prompts. No task is shown itself or its relatives."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from evolog.events.candidates import Bundle
from evolog.events.tasks import Task
from evolog.runtime.embeddings import EmbeddingIndex
from evolog.runtime.retrieval import Index

Pair = tuple[str, str]


class Examples:
    def __init__(
        self,
        pairs: Sequence[Pair] = (),
        tasks: Sequence[Task] = (),
        *,
        embeddings: bool | None = None,
    ) -> None:
        """`tasks` are those that the pairs come from, where an episode may meet one of them."""
        self.pairs = pairs
        self._kind = EmbeddingIndex if embeddings else Index
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, task in enumerate(tasks):
            for mark in task.fingerprints:
                self._positions[mark].append(position)
        self._index: Index | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, bundle: Bundle) -> "Examples":
        pairs = [(example.prompt, example.answer) for example in bundle.examples]
        return cls(pairs, embeddings=bundle.rules.embeddings)

    def first(self, count: int, task: Task | None = None) -> list[Pair]:
        hidden = self._hidden(task)
        return list(islice((p for n, p in enumerate(self.pairs) if n not in hidden), count))

    def nearest(self, count: int, text: str, task: Task) -> list[Pair]:
        return self._indexed().nearest(count, text, self._hidden(task))

    def likely_answers(self, text: str, task: Task) -> list[tuple[str, float]]:
        return self._indexed().likely_answers(text, self._hidden(task))

    def _hidden(self, task: Task | None) -> set[int]:
        marks: Iterable[str] = task.fingerprints if task and self._positions else ()
        return {position for mark in marks for position in self._positions.get(mark, ())}

    def _indexed(self) -> Index:
        with self._lock:
            self._index = self._index or self._kind(self.pairs)
        return self._index
