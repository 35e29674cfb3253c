"""Finding the prompts of the user's agent: the fixed text of each distinct call that it makes."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from evolog.engine.desk import Trace
from evolog.projections.calls import Call

EPISODES = 6
"""How many are run to find them."""
_MOST_PROMPTS = 8
_FEWEST_WORDS = {"system": 2, "user": 4}
_OPENING_WORDS = 4
_ROLES = {"system": "system", "developer": "system", "instructions": "system", "user": "user"}
_VARIES = "\0"

_Texts = list[tuple[str, str]]
"""What one call says in its own words, each with the role that says it."""


def find_prompts(traces: Sequence[Trace]) -> dict[str, str]:
    """Calls are of one kind if they go to one model and open with the same words."""
    kinds: defaultdict[tuple[object, ...], dict[str, _Texts]] = defaultdict(dict)
    for trace in traces:
        task, replies = trace.task, [call.reply for call in trace.calls if call.reply.strip()]
        for call in trace.calls:
            texts = [(role, _without(text, [task.prompt])) for role, text in _texts(call)]
            opening = _without(texts[0][1], replies).split()[:_OPENING_WORDS] if texts else []
            kinds[(call.model, *opening)].setdefault(task.id, texts)
    found: dict[str, str] = {}
    for calls in kinds.values():
        first, *others = calls.values()
        wholes = [_VARIES.join(text for _, text in texts) for texts in others]
        # Of a call that only one task led to, just the system text is sure to be fixed.
        for role, text in (pair for pair in first if others or pair[0] == "system"):
            for fixed in _common(text, wholes):
                if len(fixed.split()) >= _FEWEST_WORDS[role]:
                    found.setdefault(fixed, role)
    longest = sorted(found, key=lambda text: (found[text] != "system", -len(text)))[:_MOST_PROMPTS]
    prompts, counts = {}, Counter[str]()
    for text, role in found.items():
        if text in longest:
            counts[role] += 1
            prompts[role if counts[role] == 1 else f"{role}_{counts[role]}"] = text
    return prompts


def _texts(call: Call) -> Iterator[tuple[str, str]]:
    for message in call.messages:
        turn: Any = orjson.loads(message.content) if message.role == "json" else dict(message)
        if role := _ROLES.get(turn.get("role")):
            content = turn.get("content") or []
            parts = [{"text": content}] if isinstance(content, str) else content
            yield from ((role, part["text"]) for part in parts if part.get("text"))


def _without(text: str, variables: Sequence[str]) -> str:
    for variable in filter(None, variables):
        text = text.replace(variable, _VARIES)
    return text


def _common(text: str, others: Sequence[str]) -> Iterator[str]:
    """The longest runs of whole words that all the others hold too."""
    for piece in text.split(_VARIES):
        words, first = list(re.finditer(r"\S+", piece)), 0
        while first < len(words):
            start = words[first].start()

            def differs(word: re.Match[str], start: int = start, piece: str = piece) -> bool:
                return not all(piece[start : word.end()] in other for other in others)

            end = bisect_left(words, True, first, key=differs)
            if end > first:
                yield piece[start : words[end - 1].end()]
            first = max(end, first + 1)
