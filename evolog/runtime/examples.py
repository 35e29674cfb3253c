"""Labelled examples from the train split, for programs to put in their prompts."""

import threading
from collections.abc import Sequence
from typing import Any

from evolog.events.candidates import Example
from evolog.text import normalise


class Examples:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._pairs = [(example.prompt, example.answer) for example in examples]
        self._index: Any = None
        self._lock = threading.Lock()

    def first(self, count: int) -> list[tuple[str, str]]:
        return self._pairs[:count]

    def nearest(self, count: int, text: str) -> list[tuple[str, str]]:
        """The examples most like a text, the nearest last, where a model heeds it most."""
        if not self._pairs:
            return []
        with self._lock:
            if self._index is None:
                import bm25s

                self._index = bm25s.BM25()
                self._index.index([_terms(p) for p, _ in self._pairs], show_progress=False)
        order = (-self._index.get_scores(_terms(text))).argsort(kind="stable")[:count]
        return [self._pairs[position] for position in order[::-1]]


def _terms(text: str) -> list[str]:
    """Runs of characters, which cope with typos and with scripts that have no spaces."""
    padded = f" {normalise(text)} "
    size = 4 if padded.isascii() else 2
    return [padded[start : start + size] for start in range(max(len(padded) - size + 1, 1))]
