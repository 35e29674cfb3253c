"""One row as a task. A program sees only the prompt, its options and the `metadata` column."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import JsonValue

from evolog.canonical import digest
from evolog.errors import BadInput
from evolog.events.tasks import Task
from evolog.tasks.files.choices import lettered, options_in
from evolog.tasks.files.columns import (
    PLACEHOLDER,
    USUAL_NAMES,
    Columns,
    column_key,
    named_column,
    quoted,
    usual_column,
)
from evolog.tasks.files.json_rows import nested
from evolog.tasks.files.records import Records
from evolog.tasks.files.spans import alternatives
from evolog.tasks.files.values import as_json, as_text, is_blank
from evolog.text import well_formed


@dataclass(slots=True)
class Draft:
    """A row's task, before the checks that need all the rows."""

    number: int
    id: str
    prompt: str
    options: list[str]
    answer: str
    lists_answers: bool
    group: str
    metadata: dict[str, JsonValue]
    reference: dict[str, JsonValue]

    def task(self) -> Task:
        return Task(
            id=self.id,
            prompt=self.prompt,
            answer=self.answer,
            group=self.group or None,
            metadata=self.metadata,
            reference=self.reference,
        )


@dataclass(frozen=True)
class Layout:
    parts: dict[str, str]
    """The column that plays each part."""
    template: str | None
    placeholders: dict[str, str]
    """The column behind each name in the template."""

    @classmethod
    def find(cls, records: Records, columns: Columns, answers_required: bool) -> "Layout":
        names = dict.fromkeys(name for _, cells in records.rows for name in cells)
        if columns.template and columns.prompt_column:
            raise BadInput("--template and --prompt-column both give the prompt. Use one.")
        if columns.template and not columns.placeholders():
            raise BadInput(f"--template names no column. Put one of {quoted(names)} in braces.")
        placeholders = {
            name: named_column(name, names, "--template") for name in columns.placeholders()
        }
        parts = {
            part: named_column(name, names, f"--{part}-column")
            for part in USUAL_NAMES
            if (name := getattr(columns, f"{part}_column", None))
        }
        shown = [*placeholders.values(), parts.get("prompt")]
        own_name = next((name for name in shown if name and column_key(name) == "answer"), "")
        if (answer := parts.get("answer", own_name)) and answer in shown:
            raise BadInput(f"The prompt would show the answer. Leave {answer!r} out.")
        for part in USUAL_NAMES:
            if part in parts or (part == "prompt" and placeholders):
                continue
            # An id or a list of options may well be in the prompt too; the answer may not.
            taken = [*parts.values(), *(shown if part == "answer" else [])]
            if name := usual_column(part, [name for name in names if name not in taken]):
                parts[part] = name
            elif part == "prompt" or (part == "answer" and answers_required):
                raise BadInput(
                    f"No {part} column is among {quoted(n for n in names if n not in taken)}. "
                    f"Call one {part!r} in the header, or choose one with --{part}-column."
                )
        return cls(parts, columns.template or None, placeholders)

    def draft(self, number: int, cells: dict[str, JsonValue]) -> Draft:
        part = {part: cells.get(column) for part, column in self.parts.items()}
        choices, metadata = nested(part.get("choices")), nested(part.get("metadata"))
        # Either is an ordinary column when it holds something else.
        unused = []
        if (options := options_in(choices)) is None and not is_blank(choices):
            unused.append(self.parts["choices"])
        if not isinstance(metadata, dict) and not is_blank(metadata):
            unused.append(self.parts["metadata"])
        answer = part.get("answer")
        answers = answer if isinstance(answer, list) else [answer]
        used = {*self.parts.values(), *self.placeholders.values()}.difference(unused)
        draft = Draft(
            number=number,
            id=as_text(part.get("id")),
            prompt=self._prompt(cells, lettered(number, options) if options else ""),
            options=options or [],
            answer="; ".join(filter(None, map(as_text, answers))),
            lists_answers=len(answers) > 1,
            group=as_text(part.get("group")),
            metadata=_as_object(metadata.items()) if isinstance(metadata, dict) else {},
            reference=_as_object(item for item in cells.items() if item[0] not in used),
        )
        if (spans := alternatives(answer)) is not None:
            draft.answer, draft.lists_answers = spans, False
            draft.reference[self.parts["answer"]] = as_json(answer)
            self._add_context(draft, cells)
        return draft

    def _add_context(self, draft: Draft, cells: dict[str, JsonValue]) -> None:
        """Spans cannot be found without their context, and its questions are related."""
        for column in [name for name in cells if column_key(name) == "context"]:
            if context := as_text(cells[column]):
                draft.group = draft.group or digest(context, 12)
                if draft.prompt and not self.template and column in draft.reference:
                    draft.prompt = f"{context}\n\n{draft.prompt}"
                    del draft.reference[column]

    def _prompt(self, cells: dict[str, JsonValue], options: str) -> str:
        """The prompt, or "" if the cells that it is made of are empty."""
        if self.template is None:
            prompt = as_text(cells.get(self.parts["prompt"]))
        else:
            texts = {name: as_text(cells.get(column)) for name, column in self.placeholders.items()}
            for name, column in self.placeholders.items():
                if options and column == self.parts["choices"]:
                    texts[name], options = options, ""
            filled = PLACEHOLDER.sub(
                lambda m: texts[m[1]] if m[1] else _literal(m[0]), self.template
            )
            prompt = as_text(well_formed(filled)) if any(texts.values()) else ""
        return f"{prompt}\n\n{options}" if prompt and options else prompt


def _literal(braces: str) -> str:
    return braces if braces == "{}" else braces[0]


def _as_object(items: Iterable[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    return {key: as_json(value) for key, value in items}
