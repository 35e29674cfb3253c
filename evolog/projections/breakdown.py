"""Some episodes' results by label and by named part."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Self

from evolog.events.base import Frozen
from evolog.events.effects import EpisodeFinished
from evolog.events.tasks import Suite, Task

_CONFUSIONS = 10


class LabelRow(Frozen):
    label: str
    episodes: int
    recall: float
    """The mean score on the tasks that have this label."""
    precision: float | None
    """The mean score of the answers that gave it, if any did."""


class Confusion(Frozen):
    label: str
    given: str | None
    """None if the answer gave no label."""
    count: int


class Breakdown(Frozen):
    labels: list[LabelRow]
    """The worst first."""
    confusions: list[Confusion]
    """The commonest."""
    parts: dict[str, float]
    """Each part's mean over the episodes that have it, the worst first."""

    @classmethod
    def of(
        cls, suite: Suite, tasks: Mapping[str, Task], episodes: Iterable[EpisodeFinished]
    ) -> Self | None:
        """None if the tasks have no labels and the grades no parts."""
        by_label, by_given, by_part = (defaultdict[str, list[float]](list) for _ in range(3))
        confused: Counter[tuple[str, str | None]] = Counter()
        has_labels = (suite.grader.options or {}).get("labels_per_task") == "one"
        for episode in episodes:
            for name, score in (episode.parts or {}).items():
                by_part[name].append(score)
            if (label := tasks[episode.task_id].stratum) is not None and has_labels:
                by_label[label].append(episode.score)
                by_given[episode.label or ""].append(episode.score)
                if episode.score < 1 and episode.label != label:
                    confused[label, episode.label] += 1
        if not (by_label or by_part):
            return None
        rows = [
            LabelRow(
                label=label,
                episodes=len(scores),
                recall=_mean(scores),
                precision=_mean(by_given[label]) if label in by_given else None,
            )
            for label, scores in by_label.items()
        ]
        commonest = sorted(confused.items(), key=lambda item: (-item[1], str(item[0])))
        parts = {name: _mean(scores) for name, scores in by_part.items()}
        return cls(
            labels=sorted(rows, key=lambda row: (row.recall, row.label)),
            confusions=[
                Confusion(label=label, given=given, count=count)
                for (label, given), count in commonest[:_CONFUSIONS]
            ],
            parts=dict(sorted(parts.items(), key=lambda item: item[::-1])),
        )


def _mean(scores: list[float]) -> float:
    return round(fmean(scores), 6)
