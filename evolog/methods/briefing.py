"""The facts and the evidence that every method's proposer is given, in the same words."""

from evolog.canonical import canonical_json
from evolog.engine.desk import Desk, Trace
from evolog.engine.method import RunInfo
from evolog.events.tasks import Task
from evolog.methods.proposing import render
from evolog.projections.archive import Entry
from evolog.sandbox.monty import MEMORY_LIMIT_MB, TIME_LIMIT_S
from evolog.text import clip

_MOST_IMAGES = 4
_ROWS = 25
_METRICS = {
    "mean": "the mean score",
    "balanced": "balanced accuracy: each label's tasks count alike, however few they are",
    "macro-f1": "macro-F1: each label's F1 counts alike, so false alarms cost as misses do",
}


def describe_tasks(info: RunInfo, desk: Desk, samples: int = 2) -> str:
    """What the tasks are, and how a candidate is run and judged."""
    if desk.proposer.unanswered:  # A sample may be a task that the endpoint never takes.
        samples = 0
    tasks = desk.train_tasks[:samples] or desk.scoreboard.tasks[: min(samples, 1)]
    shown = [
        f"<sample>\n{describe_input(desk, task, 1500)}\n</sample>"
        + (describe_reference(info, task) if desk.train_tasks else "")
        for task in tasks
    ]
    return "\n\n".join(filter(None, [info.suite.description, *shown, "\n".join(_facts(info))]))


def describe_host(info: RunInfo, desk: Desk) -> str:
    """The manual for writing programs, with only what this run offers."""
    examples = len(desk.runtime.examples.pairs)
    offers = [
        len(info.models.solvers) > 1
        and '- `ask(..., model="NAME")` chooses the solver for one call. With `confidence=True` '
        "it returns (reply, p), where p is how likely the model found its last line, or None if "
        "the endpoint does not say.",
        info.grader.schema and "- `ask(..., schema=task.schema)` holds the reply to the schema.",
        info.agent
        and "- `await agent(prompt, prompts)`: runs the user's own agent, which is the thing to "
        "improve, and returns its answer. `prompts` is the dict of its named prompts: wherever it "
        "would send one, the model gets your text instead. Its model calls count as yours, and it "
        "raises RuntimeError if it fails.",
        info.agent
        and len(info.models.solvers) > 1
        and '- `agent(..., models={"ASKED": "NAME"})` answers its calls to the model ASKED, or to '
        'all with "*", with one of the solvers.',
        examples
        and f"- `examples(count, near=None)`: (prompt, answer) pairs from {examples:,} solved "
        "tasks, fit for `history`. With `near=text` they are the most similar by "
        f"{'meaning' if info.settings.embeddings else 'wording'}, with the nearest LAST. "
        "A task is never given itself.",
        examples
        and info.suite.grader.labels
        and "- `likely_answers(text)`: (answer, score) pairs from a weighted vote of the similar "
        "solved tasks, the likeliest FIRST. It calls no model. A top score of 0.5 is strong.",
        info.settings.run_code
        and '- `await run_code(source, stdin="")`: runs full Python without a network. Returns a '
        'dict of "stdout", "stderr" and "error" (None on success).',
        info.suite.problems
        and '- `await attempt(reply)`: grades a solution. Returns a dict of "score", "feedback" '
        'and "crashed".',
        *(f'- `await call_tool("{name}", {{...}})`: {text}' for name, text in info.tools.items()),
        info.tools
        and '- `(await run_agent("root"))["text"]`: an agent works on the task with those tools.',
    ]
    return render(
        __package__,
        "prompts/host.md",
        offers="\n".join(offer for offer in offers if isinstance(offer, str)),
        calls=info.settings.task_calls,
        seconds=TIME_LIMIT_S,
        megabytes=MEMORY_LIMIT_MB,
    )


def describe_standing(desk: Desk, entry: Entry) -> str:
    if (standing := entry.standing) is None or not entry.episodes:
        return "not ranked yet"
    everything = len(desk.scoreboard.tasks)
    text = f"score {desk.outlook(entry):.3f}"
    if not desk.scoreboard.race.exhaustive or standing.tasks < everything:
        text += f" expected, measured {standing.mean:.3f} on {standing.tasks} of {everything} tasks"
    text += f", 95% interval {standing.low:.3f} to {standing.high:.3f}"
    text += f", {standing.calls_per_task:.1f} calls a task"
    if standing.tokens_per_task:
        text += f", {standing.tokens_per_task:,.0f} tokens"
    if standing.cost_per_task_usd:
        text += f", ${1000 * standing.cost_per_task_usd:.3g} for 1,000 tasks"
    if standing.failed or standing.unusable:
        text += f", {standing.failed + standing.unusable} of {standing.episodes} episodes failed"
        text += f", the first with: {clip(desk.first_error(entry), 400)}"
    return text


def describe_breakdown(desk: Desk, entry: Entry) -> str:
    if (found := desk.breakdown(entry)) is None:
        return ""
    rows = {
        "On the ranked tasks, it gets right (the worst label first)": [
            f"{row.label} {row.recall * row.episodes:g} of {row.episodes}"
            for row in found.labels
            if row.recall < 1
        ],
        "Its commonest confusions there": [
            f"{c.label} taken for {c.given or 'no label'} ({c.count})" for c in found.confusions
        ],
        "Its score by field on the ranked tasks, the worst first": [
            f"{name} {mean:.2f}" for name, mean in found.parts.items()
        ],
    }
    return "\n".join(f"{title}: {'; '.join(row[:_ROWS])}." for title, row in rows.items() if row)


def describe_trace(info: RunInfo, desk: Desk, trace: Trace, room: int = 3000) -> str:
    lines = [
        f"<episode score={trace.episode.score:g}>",
        f"Task: {describe_input(desk, trace.task, room // 3)}"
        + describe_reference(info, trace.task),
        *describe_ending(trace, room // 3),
        "</episode>",
    ]
    return "\n".join(lines)


def describe_ending(trace: Trace, room: int) -> list[str]:
    short = [name for name, score in (trace.episode.parts or {}).items() if score < 1]
    texts = {"Result": trace.result, "Short on": ", ".join(short), "Feedback": trace.feedback}
    return [f"{name}: {clip(text, room)}" for name, text in texts.items() if text]


def describe_input(desk: Desk, task: Task, room: int) -> str:
    """Its first few images go with the proposer's prompt."""
    new = [url for url in task.all_images if url not in desk.images]
    desk.images += new[: max(_MOST_IMAGES - len(desk.images), 0)]
    marks = (
        f"[image {desk.images.index(url) + 1}]" if url in desk.images else "[image]"
        for url in task.all_images
    )
    return " ".join([clip(task.text, room), *marks])


def describe_reference(info: RunInfo, task: Task, room: int = 300) -> str:
    # A reference solution to a coding task would only be copied.
    is_shown = task.answer and not info.grader.language
    return f"\nReference: {clip(task.answer, room)}" if is_shown else ""


def sample_misses(desk: Desk, entry: Entry, count: int) -> list[Trace]:
    """Some of a candidate's episodes that fell short, each on another task."""
    misses = list({miss.task.id: miss for miss in desk.misses(entry)}.values())
    drawn = desk.random(f"misses of {entry.id}").sample(misses, min(count, len(misses)))
    return [desk.trace(entry.id, miss.task, miss.repeat) for miss in drawn]


def _facts(info: RunInfo) -> list[str]:
    settings, grader = info.settings, info.grader
    facts: list[str] = []
    for solver in info.models.solvers:
        price = info.prices.get(solver.name)
        cost = (
            f", at ${price.input:g} in and ${price.output:g} out for a million tokens"
            if price and price.output
            else ""
        )
        options = (
            f" Its options are {canonical_json(solver.options).decode()}." if solver.options else ""
        )
        facts.append(
            f"{'Another' if facts else 'The'} solver is {solver.name}{cost}. A reply that "
            f"passes {solver.max_tokens:,} tokens is lost.{options}"
        )
    if grader.spec.is_users:
        facts.append("The user's own function grades the whole result, exactly as it is returned.")
    else:
        facts.append(
            f"The grader is `{grader.spec.name}`. {clip(grader.spec.rubric or '', 2000)}".strip()
        )
    # An agent that works in the task's environment hands in no answer.
    if info.prompt is None and not (info.agent and grader.tools):
        facts.append(
            f"The answer format, for a solver's prompt, is: {clip(grader.answer_format, 3000)}"
        )
    facts.append(f"Candidates are ranked by {_METRICS[settings.metric]}.")
    if settings.objective == "cost":
        facts.append(
            f"The winner is the CHEAPEST candidate within {settings.within:g} of the best score, "
            "so the aim is to cut the cost of a task without losing more than that."
        )
    else:
        facts.append("Cost only breaks ties, but the user pays for every token of the winner.")
    return facts
