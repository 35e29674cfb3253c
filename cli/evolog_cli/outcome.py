"""How a run came out, in words: the table of scores, the verdict, the spend and what to do next."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from evolog.projections.breakdown import Breakdown
from evolog.projections.spend import Account
from evolog.queries.status import Status, known_usd
from evolog.queries.summary import Scores, Summary
from evolog.report.verdict import advice, caveats, ending, running_costs, verdict
from evolog.text import counted, dollars, interval, score
from evolog_cli.text import one_line, table

_ROWS_SHOWN = 12
_RAISE = {
    "max_calls": " --max-calls N",
    "budget_usd": " --budget-usd X",
    "daily_budget_usd": " --daily-budget-usd X",
}


def outcome(status: Status, folder: Path) -> list[str]:
    suite = "" if status.suite == "tasks" else f" on {status.suite}"
    reason = ending(status)
    lines = [f"{status.method}{suite} with {status.model}: {status.status}"]
    lines[0] += f" ({reason})" if reason else ""
    if status.method == "evaluate" and status.best and status.score is not None:
        spread = interval(status.best.test_low, status.best.test_high)
        lines += [f"Score {score(status.score)} ({spread}) on {counted(status.count, 'task')}."]
        if before := status.baseline:
            lift = status.lift
            lines += [
                f"Baseline {score(before.test)} ({interval(before.test_low, before.test_high)}).",
                f"Lift {score(lift.test, signed=True)} "
                f"({interval(lift.low, lift.high, signed=True)}), paired by task.",
            ]
        remarks = filter(None, [*caveats(status), running_costs(status), verdict(status)])
        lines += [*_breakdown(status.breakdown), *remarks]
    elif status.baseline:
        remarks = filter(None, [verdict(status), *caveats(status), running_costs(status)])
        lines += ["", _scores(status, status.baseline), *_breakdown(status.breakdown), "", *remarks]
    run = shlex.quote(str(folder))
    if set(status.proposals) != {"kept"}:
        counts = ", ".join(f"{count} {fate}" for fate, count in status.proposals.items())
        lines.append(f"Proposals: {counts}. `evolog why {run} --proposal N` explains one.")
    if status.episodes["failed"] or status.episodes["unusable"]:
        lines.append(
            f"Of {counted(status.episodes['all'], 'episode')}, {status.episodes['failed']} failed "
            f"and {status.episodes['unusable']} had an unusable reply. "
            f"`evolog failures {run} CANDIDATE` shows why."
        )
    return [
        *lines,
        spent(status.spend, status.inherited_calls),
        *filter(None, [advice(status, run)]),
    ]


def next_steps(status: Status, folder: Path) -> list[str]:
    run, reason = shlex.quote(str(folder)), status.stop_reason
    lines = [f"Paused. {status.message}"]
    lines.append(f"Continue with: evolog resume {run}{_RAISE.get(reason, '')}")
    if reason == "model_changed":
        lines[-1] += " --accept-model"
        lines.append(f"Or measure again: evolog fork {run} --out NEW --remeasure")
    elif reason in ("refused", "starved", "judge"):  # A resume cannot change the settings.
        lines.append(
            f"Or under other settings: evolog fork {run} --out NEW, with the flags to change"
        )
    elif status.best and status.method != "evaluate" and reason in (*_RAISE, "interrupted"):
        lines.append(f"Or select and test what there is: evolog resume {run} --finish")
    return lines


def spent(account: Account, inherited: int = 0) -> str:
    parts = [counted(account.answered, "call")]
    if account.answered > account.unknown_usage:
        parts.append(counted(account.input_tokens + account.output_tokens, "token"))
    usd = known_usd(account)
    parts.append("cost unknown" if usd is None else dollars(usd))
    remarks = {
        "of unknown cost": 0 if usd is None else account.unknown_cost,
        "without a token count": account.unknown_usage,
        "blank": account.blank,
        "cut off": account.cut_off,
        "filtered, too long or unanswered": account.other_unusable,
        "failed attempt" + "s" * (account.failed > 1): account.failed,
        "lost in flight": account.lost,
        "reused from another run": inherited,
    }
    asides = ", ".join(f"{count:,} {what}" for what, count in remarks.items() if count)
    return f"Spent {', '.join(parts)}" + (f" ({asides})." if asides else ".")


def _scores(summary: Summary, baseline: Scores) -> str:
    best, searched, lift = summary.best, summary.best_searched, summary.lift
    shown = {
        "baseline": baseline,
        "best start": summary.best_start,
        "best proposal": searched,
        "strongest": summary.cost and summary.cost.strongest,
        "winner" if summary.status == "done" else "best so far": best,
    }
    rows: dict[str, list[str]] = {}
    for title, scores in shown.items():
        if scores and not (scores.id == baseline.id and rows):
            partial = scores.validation_tasks < summary.tasks["validation"]
            rows.pop(scores.id, None)  # A candidate has one row, under its last title.
            rows[scores.id] = [
                title,
                f"{one_line(scores.name, 32)} ({scores.id[:8]})",
                score(scores.validation) + (f" on {scores.validation_tasks}" if partial else ""),
                score(scores.test),
                interval(scores.test_low, scores.test_high),
            ]
    if best and best.id != baseline.id and lift.test is not None:
        spread = interval(lift.low, lift.high, signed=True)
        rows["lift"] = ["lift", "", "", score(lift.test, signed=True), spread]
    sizes = [f"{name} ({summary.tasks[name]})" for name in ("validation", "test")]
    return table(["", "", *sizes, "95% interval"], list(rows.values()), left=(0, 1))


def _breakdown(found: Breakdown | None) -> Iterator[str]:
    """The worst rows. `summary.json` has them all."""
    if found and found.labels:
        rows = [[r.label, r.episodes, score(r.recall), score(r.precision)] for r in found.labels]
        yield "\n" + table(["label", "test tasks", "recall", "precision"], rows[:_ROWS_SHOWN])
        if hidden := len(rows[_ROWS_SHOWN:]):
            yield f"... and {counted(hidden, 'label')} with no lower recall."
    if found and found.confusions:
        pairs = (f"{c.label} for {c.given or 'no label'} ({c.count})" for c in found.confusions[:3])
        yield one_line(f"It most often took {', '.join(pairs)}.", 300)
    if found and found.parts:
        parts = [[name, score(mean)] for name, mean in found.parts.items()]
        yield "\n" + table(["part", "test"], parts[:_ROWS_SHOWN])
