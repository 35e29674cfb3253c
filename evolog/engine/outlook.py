"""What a candidate's own episodes and those of its relatives together suggest of its score.

A child is taken to be a small random step from its parent. A few lucky episodes then move it only
a little, and a parent that was lucky is found out by its children at no further cost. The tree is
solved exactly, in one pass up and one pass down.
"""

from collections.abc import Mapping

from evolog.engine.fit import Reading

STEP = 0.06
"""The usual difference between a parent and its child, as a share of the scale."""
_SURPRISE = 2.5
"""A difference beyond this many standard errors is real, and loosens the link between the two."""


class Outlook:
    def __init__(self, readings: Mapping[str, Reading], parents: Mapping[str, str]) -> None:
        """In `parents`, a candidate comes before its children."""
        self._links = list(parents.items())
        self._precision = {name: 1 / reading.variance for name, reading in readings.items()}
        """Of what a candidate and its descendants show."""
        self._pull: dict[str, float] = {}
        """The share of a child's outlook that follows its parent's."""
        for child, parent in reversed(self._links):
            step = _step_variance(readings[child], readings[parent])
            self._pull[child] = 1 / (1 + step * self._precision[child])
            self._precision[parent] += self._pull[child] * self._precision[child]

        self.means = self._solve({name: r.mean / r.variance for name, r in readings.items()})
        self.variances = {name: 1 / precision for name, precision in self._precision.items()}
        for child, parent in self._links:
            pull = self._pull[child]
            self.variances[child] *= 1 - pull
            self.variances[child] += pull**2 * self.variances[parent]

    def covariances(self, name: str) -> dict[str, float]:
        return self._solve({name: 1})

    def _solve(self, evidence: Mapping[str, float]) -> dict[str, float]:
        gathered = {name: evidence.get(name, 0) for name in self._precision}
        for child, parent in reversed(self._links):
            gathered[parent] += self._pull[child] * gathered[child]
        means = {name: amount / self._precision[name] for name, amount in gathered.items()}
        for child, parent in self._links:
            means[child] += self._pull[child] * (means[parent] - means[child])
        return means


def _step_variance(child: Reading, parent: Reading) -> float:
    explained = _SURPRISE**2 * (child.variance + parent.variance)
    return STEP**2 + max((child.mean - parent.mean) ** 2 - explained, 0)
