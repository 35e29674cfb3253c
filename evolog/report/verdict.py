"""What a run's result means, in the words that the terminal and the page share."""

from evolog.queries.summary import Summary
from evolog.report.figures import counted, score
from evolog.text import clip

_VERDICTS = {
    "gain": "The gain on held-out tasks is larger than noise.",
    "within_noise": "The difference on held-out tasks is within noise: it shows no gain.",
    "loss": "The winner did worse than the best seed on held-out tasks. Use the seed.",
    "baseline_won": "No searched candidate beat the best seed, so the seed is the winner.",
}
_ENDINGS = {
    "candidates": "all proposals made",
    "no_new_proposals": "the proposer had nothing new",
    "max_depth": "every stack is at --max-depth",
    "finish_requested": "finished early",
}


def ending(summary: Summary) -> str:
    """Why the run stopped or paused, in a few words."""
    return _ENDINGS.get(summary.stop_reason, summary.stop_reason.replace("_", " "))


def verdict(summary: Summary) -> str | None:
    """One sentence on the lift. An evaluation has none, nor a search that is yet to be tested."""
    if summary.lift.verdict == "baseline_won" and not summary.best_searched:
        return "No proposal was scored, so the best seed is the winner."
    if summary.lift.verdict in _VERDICTS:
        return _VERDICTS[summary.lift.verdict]
    if summary.status != "done" or summary.method == "evaluate":
        return None
    if summary.tasks["test"]:
        return "It was regraded before its test. `evolog resume RUN --finish` selects and tests."
    return "No task was held out, so nothing shows whether the search helped."


def caveats(summary: Summary) -> list[str]:
    """What a reader must know before quoting the scores."""
    lines = []
    if summary.baseline and summary.baseline.only_crashed:
        lines.append("The best seed crashed on every task, so a lift over it means little.")
    if summary.lift.exploratory:
        lines.append(
            f"The test has been opened {summary.test_openings} times, so this is exploratory."
        )
    if tasks := summary.set_aside:
        lines.append(
            f"The endpoint never answered {counted(len(tasks), 'task')}, which no score counts: "
            f"{clip(', '.join(tasks), 200)}."
        )
    for model, names in (summary.served_models or {}).items():
        lines.append(
            f"{model} was answered by {' and then by '.join(names)}, whose scores are mixed."
        )
    if hard := summary.hard:
        lines.append(
            f"These scores are on the hard subset: {hard.wrong} of {hard.pool} tasks failed twice, "
            f"where a direct call scored {score(hard.direct_accuracy)} overall."
        )
    if summary.baseline and (summary.method == "metan" or summary.control):
        held_out = (
            "" if summary.oracle.test is None else f", and {score(summary.oracle.test)} on test"
        )
        lines.append(
            f"The per-task best (oracle) is {score(summary.oracle.validation)} on validation"
            f"{held_out}. It picks among all episodes, so it cannot be deployed."
        )
    if control := summary.control:
        drawn = control.resampling
        lines.append(
            f"Control: the seed, drawn {counted(drawn.passes, 'time')} for "
            f"{drawn.spent:,} {drawn.unit} against the search's {drawn.search_spent:,}, reaches "
            f"{score(drawn.best_pass)} in its best pass and {score(drawn.oracle)} per task. The "
            f"search differs by {score(control.best_difference, signed=True)} and "
            f"{score(control.oracle_difference, signed=True)}."
        )
    return lines
