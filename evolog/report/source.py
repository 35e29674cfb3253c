"""A candidate as one readable Python file. All but its program is in comments."""

from collections.abc import Iterator

from evolog.events.candidates import Candidate
from evolog.projections.parts import fields_text

INCOMPLETE = "# For reading only: the parts in comments run from best.json, not from this file."


def readable(candidate: Candidate) -> str:
    sections = [candidate.program.strip()]
    for title, body in _parts(candidate):
        lines = f"{title}\n{body}".strip().replace("\0", "").splitlines()
        sections.append("\n".join(f"# {line}".rstrip() for line in lines))
    return "\n\n\n".join([INCOMPLETE, *sections] if len(sections) > 1 else sections) + "\n"


def _parts(candidate: Candidate) -> Iterator[tuple[str, str]]:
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
