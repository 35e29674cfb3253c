"""Finding the solved examples that are most like a text, and the answers that they suggest."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

_NEIGHBOURS = 64
_RIDGE = 0.3
_MOST_CHARACTERS = 2000


class Index:
    """`hidden` holds the positions of examples that a caller must not be given."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        import bm25s

        self._pairs = pairs
        self._bm25 = bm25s.BM25()
        if pairs:
            self._bm25.index([_runs(prompt) for prompt, _ in pairs], show_progress=False)
        self._features = lru_cache(maxsize=4096)(_features)

    def nearest(self, count: int, text: str, hidden: Collection[int] = ()) -> list[tuple[str, str]]:
        """By BM25, with the nearest last, where a model heeds it most."""
        if not self._pairs:
            return []
        order = (-self._bm25.get_scores(_runs(text))).argsort(kind="stable")
        shown = [n for n in order[: count + len(hidden)].tolist() if n not in hidden][:count]
        return [self._pairs[position] for position in reversed(shown)]

    def likely_answers(self, text: str, hidden: Collection[int] = ()) -> list[tuple[str, float]]:
        return []


def _features(text: str) -> Any:
    return None


def _runs(text: str) -> list[str]:
    """Runs of characters, which cope with typos and with scripts that have no spaces."""
    padded = f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "
    size = 4 if padded.isascii() else 2
    return [padded[start : start + size] for start in range(max(len(padded) - size + 1, 1))]
