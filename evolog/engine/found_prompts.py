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
    found: dict[str, str] = {}
    for first, *others in _calls_by_kind(traces):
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


def _calls_by_kind(traces: Sequence[Trace]) -> list[list[_Texts]]:
    """Calls are of one kind if they go to one model and open with the same words.

    One that opens like no other may begin with what it retrieved, so it goes by its position.
    """
    episodes = [_distinct_calls(trace) for trace in traces]
    counts = Counter(opening for calls in episodes for opening in calls)
    kinds: defaultdict[object, list[_Texts]] = defaultdict(list)
    for calls in episodes:
        for position, (opening, texts) in enumerate(calls.items()):
            kinds[opening if counts[opening] > 1 else (opening[0], position)].append(texts)
    return list(kinds.values())


def _distinct_calls(trace: Trace) -> dict[tuple[str | None, ...], _Texts]:
    """By their model and their opening words."""
    calls: dict[tuple[str | None, ...], _Texts] = {}
    replies = [call.reply for call in trace.calls if call.reply.strip()]
    for call in trace.calls:
        if texts := [(role, _without(text, [trace.task.prompt])) for role, text in _texts(call)]:
            opening = _without(texts[0][1], replies).split()[:_OPENING_WORDS]
            calls.setdefault((call.model, *opening), texts)
    return calls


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
