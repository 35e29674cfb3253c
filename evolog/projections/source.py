"""A candidate as text: its named parts, their differences, and one Python file to read."""

from collections.abc import Iterator
from difflib import unified_diff

from pydantic import BaseModel

from evolog.events.candidates import Candidate


def parts_of(candidate: Candidate) -> dict[str, str]:
    """All that can affect what it does. A layer that was rolled back has no parts."""
    parts = {"program": candidate.program}
    parts |= {f"prompt {name}": text for name, text in sorted(candidate.prompts.items())}
    parts |= {f"profile {name}": fields_text(p) for name, p in sorted(candidate.profiles.items())}
    parts |= {f"tool {tool.name}": fields_text(tool) for tool in candidate.tools}
    for depth, layer in enumerate(candidate.layers, 2):
        if not layer.disabled:
            if layer.pre_process:
                parts[f"layer {depth} hook"] = layer.pre_process
            parts |= {f"layer {depth} python {name}": code for name, code in layer.python.items()}
            parts |= {f"layer {depth} bash {name}": code for name, code in layer.bash.items()}
    return parts


def changed_parts(before: Candidate, after: Candidate) -> dict[str, tuple[list[str], list[str]]]:
    """The lines of each part that differs, as it was and as it is."""
    old, new = parts_of(before), parts_of(after)
    return {
        name: (old.get(name, "").splitlines(), new.get(name, "").splitlines())
        for name in old | new
        if old.get(name) != new.get(name)
    }


def source_diff(before: Candidate, after: Candidate) -> str:
    """A unified diff, with a heading for each part."""
    return "\n".join(
        line
        for name, (old, new) in changed_parts(before, after).items()
        for line in unified_diff(old, new, name, name, lineterm="")
    )


def fields_text(part: BaseModel) -> str:
    """A line for each field that is set."""
    fields = part.model_dump(mode="json", exclude_defaults=True)
    return "\n".join(f"{name}: {value}" for name, value in fields.items())


INCOMPLETE = "# For reading only: the parts in comments run from best.json, not from this file."


def readable(candidate: Candidate) -> str:
    """As in `best.py`, where all but the program is in comments."""
    sections = [candidate.program.strip()]
    for title, body in _comments(candidate):
        lines = f"{title}\n{body}".strip().replace("\0", "").splitlines()
        sections.append("\n".join(f"# {line}".rstrip() for line in lines))
    return "\n\n\n".join([INCOMPLETE, *sections] if len(sections) > 1 else sections) + "\n"


def _comments(candidate: Candidate) -> Iterator[tuple[str, str]]:
    for name, text in sorted(candidate.prompts.items()):
        yield f"Prompt {name}", text
    for name, profile in sorted(candidate.profiles.items()):
        yield f"Profile {name}", fields_text(profile)
    for tool in candidate.tools:
        steps = "\n".join(step.model_dump_json() for step in tool.steps)
        yield (
            f"Tool {tool.name}({', '.join(tool.parameters)})",
            f"{tool.description}\n{tool.source or steps}",
        )
    for depth, layer in enumerate(candidate.layers, 2):
        yield f"Layer {depth}{', rolled back' if layer.disabled else ''}", layer.rationale
        if not layer.disabled:
            if layer.pre_process:
                yield f"Layer {depth}: pre_process", layer.pre_process
            for name, source in [*layer.python.items(), *layer.bash.items()]:
                yield f"Layer {depth}: {name}", source
