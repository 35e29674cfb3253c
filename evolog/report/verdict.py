"""What a run's result means, in the words that the terminal and the page share."""

import math

from evolog.events.models import LOCAL_PREFIX
from evolog.queries.status import Status
from evolog.queries.summary import Scores, Summary
from evolog.text import clip, counted, interval, score

_FEW_CALLS = 0.25
_VERDICTS = {
    "gain": "The gain on held-out tasks is larger than noise.",
    "within_noise": "The difference on held-out tasks is within noise: it shows no gain.",
    "loss": "The winner did worse than the baseline on held-out tasks.",
    "baseline_won": "Nothing beat the baseline, so it is the winner.",
}
_COST_VERDICTS = {
    "as_good": "which rules out a loss of more than {:g}",
    "unsure": "which does not rule out a loss of more than {:g}",
    "worse": "which shows a loss of more than {:g}",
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
    """What the test showed. A search that is yet to be tested has no verdict."""
    if summary.method == "evaluate":
        return _evaluation_verdict(summary)
    if (cost := summary.cost) and cost.difference and cost.verdict in _COST_VERDICTS:
        gap, share = cost.difference, "less than" if cost.ratio is None else f"{cost.ratio:.0%} of"
        spread = interval(gap.low, gap.high, signed=True)
        return (
            f"The winner costs {share} what the strongest candidate does. On held-out tasks it "
            f"differs by {score(gap.mean, signed=True)} ({spread}), "
            f"{_COST_VERDICTS[cost.verdict].format(cost.within)}."
            + (f" {_VERDICTS['loss']}" if summary.lift.verdict == "loss" else "")
        )
    if summary.lift.verdict == "baseline_won" and not (
        summary.best_searched or summary.best_start or summary.method == "reflect"
    ):
        return "No proposal was scored, so the baseline is the winner."
    if summary.lift.verdict in _VERDICTS:
        none_cheaper = f" Nothing cheaper came within {cost.within:g} of it." if cost else ""
        return _VERDICTS[summary.lift.verdict] + none_cheaper
    if summary.status != "done":
        return None
    if summary.tasks["test"]:
        return "It was regraded before its test. `evolog resume RUN --finish` selects and tests."
    return "No task was held out, so nothing shows whether the search helped."


def running_costs(status: Status) -> str | None:
    """What a task costs the baseline and the winner, and when the search has paid for itself."""
    best, before = status.best, status.cost.strongest if status.cost else status.baseline
    if best is None or best.calls_per_task is None:
        return None
    if status.method == "evaluate":
        other = f", and the baseline {_per_task(before)}" if before else ""
        return f"For a task, it takes {_per_task(best)}{other}."
    if not (before and status.baseline):
        return None
    leader = "winner" if status.status == "done" else "leader"
    shown = {"strongest": before, "baseline": status.baseline, leader: best}
    unique = {scores.id: f"the {name} takes {_per_task(scores)}" for name, scores in shown.items()}
    line = f"For a task, {'; '.join(unique.values())}."
    saving = (before.cost_per_task_usd or 0) - (best.cost_per_task_usd or 0)
    if saving > 0 and best.cost_per_task_usd is not None and status.spend.cost_usd:
        uses = counted(math.ceil(status.spend.cost_usd / saving), "task")
        line += f" The search pays for itself after {uses}."
    return line


def advice(summary: Summary, run: str) -> str | None:
    """What to do with a search that is done."""
    if summary.status != "done" or summary.method == "evaluate" or not summary.baseline:
        return None
    ship = f"`evolog serve --bundle {run}`"
    if not summary.model.startswith(LOCAL_PREFIX):
        ship += f", or `evolog export {run} --python agent.py`"
    if summary.searches_prompt:
        ship = f"its text is in {run}/best.prompt.txt"
    elif summary.own_agent:
        ship = f"copy from {run}/best.py and any prompts beside it, or serve it with your agent"
    cost, lift = summary.cost, summary.lift
    if cost and cost.difference and cost.verdict != "as_good" and lift.verdict != "loss":
        gap, strongest = cost.difference, cost.strongest.id[:8]
        keep = (
            f"Keep the strongest: `evolog export {run} --candidate {strongest} --bundle best.json`."
        )
        more = _more_tasks(summary.count, gap.mean + cost.within, gap.mean - gap.low)
        return f"{more} {keep}" if more else keep
    if lift.verdict in ("gain", "untested") or (cost and lift.verdict != "loss"):
        return f"Ship the winner: {ship}."
    more = None
    if lift.test is not None and lift.low is not None:
        more = _more_tasks(summary.count, lift.test, lift.test - lift.low)
    extend = f"`evolog resume {run} --candidates {sum(summary.proposals.values()) + 10}`"
    return (
        f"{more} Until then, either will do: {ship}."
        if more
        else f"Keep the baseline, or search on: {extend}."
    )


def caveats(summary: Summary) -> list[str]:
    """What a reader must know before quoting the scores."""
    lines = []
    if summary.baseline and summary.baseline.only_crashed:
        lines.append("The baseline crashed on every task, so a lift over it means little.")
    is_searched = summary.status == "done" and summary.method != "evaluate"
    calls = summary.best.calls_per_task if summary.best and is_searched else None
    if calls is not None and calls < _FEW_CALLS:
        how = "hardly" if calls else "never"
        lines.append(
            f"The winner {how} calls the model, so it suits only tasks like those it was given."
        )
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
            f"Control: the baseline, drawn {counted(drawn.passes, 'time')} for "
            f"{drawn.spent:,} {drawn.unit} against the search's {drawn.search_spent:,}, reaches "
            f"{score(drawn.best_pass)} in its best pass and {score(drawn.oracle)} per task. The "
            f"search differs by {score(control.best_difference, signed=True)} and "
            f"{score(control.oracle_difference, signed=True)}."
        )
    return lines


def _evaluation_verdict(summary: Summary) -> str | None:
    if not (gate := summary.gate):
        crashed = summary.best and summary.best.only_crashed
        return "It failed: every episode crashed." if crashed else None
    least, tested = gate.fail_under, summary.lift.test is not None
    if gate.passed:
        checks = [f"the score is at least {least}"] * (least is not None)
        return (
            f"The gate passed: {', and '.join(checks + ['the interval shows no loss'] * tested)}."
        )
    words = {
        "crashed": "every episode crashed",
        "under": f"the score is under {least}",
        "loss": "the interval shows a loss against the baseline",
    }
    return f"The gate failed: {', and '.join(words[fault] for fault in gate.faults)}."


def _per_task(scores: Scores) -> str:
    calls, serial = scores.calls_per_task or 0, scores.serial_calls_per_task or 0
    text = f"{calls:.3g} call{'s' * (calls != 1)}" + (
        f" ({serial:.3g} in turn)" if calls > 1 and serial else ""
    )
    if scores.cost_per_task_usd:
        return f"{text} and ${scores.cost_per_task_usd:.6f}"
    return f"{text} and {scores.tokens_per_task:,.0f} tokens" if scores.tokens_per_task else text


def _more_tasks(tested: int, margin: float, reach: float) -> str | None:
    """How many test tasks would shrink an interval's `reach` to `margin`, if that is feasible."""
    if margin <= 0 or (needed := tested * (reach / margin) ** 2) > 100 * tested:
        return None
    more = max(int(float(f"{needed - tested:.1g}")), 10)
    return f"About {more:,} more test tasks should settle it."
