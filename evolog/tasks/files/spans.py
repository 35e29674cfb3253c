"""Several answers of which any one is right, such as SQuAD's spans of a context."""

from pydantic import JsonValue

from evolog.tasks.files.json_rows import nested
from evolog.tasks.files.values import as_text


def alternatives(cell: JsonValue) -> str | None:
    """The spans as the `drop` grader reads them, or None if the cell is in another layout."""
    texts: list[JsonValue]
    match nested(cell) if isinstance(cell, str) and "answer_start" in cell else cell:
        case {"text": list(texts), "answer_start": _} | {"any_of": list(texts)}:
            pass
        case [{"text": _, "answer_start": _}, *_] as spans:
            texts = [span.get("text") for span in spans if isinstance(span, dict)]
        case _:
            return None
    return "|".join(dict.fromkeys(as_text(text).replace("|", " ") for text in texts))
