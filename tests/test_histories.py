"""Any sequence of commands on a run: none crashes, none pays twice, and replay agrees.

Set EVOLOG_HISTORIES to the number of sequences for a longer search.
"""

import os
from collections import Counter
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import evolog
from evolog.methods import method_names
from tests.support import sums
from tests.support.runs import MODELS, assert_answers_agree, assert_replays, events

NO_CAP = 10**6
ROOM = st.sampled_from([NO_CAP, 8, 25, 60])
"""How many more calls a command may make before the run pauses."""
CHANGES = st.sampled_from(
    [{}, {"remeasure": True}, {"repeats": 2}, {"model": "other"}]
    + [{"method": name, "candidates": 1} for name in method_names()]
)
GRADERS = st.sampled_from(["exact", "number"])


class History(RuleBasedStateMachine):
    def __init__(self, method, endpoint, folders):
        super().__init__()
        self.method, self.endpoint, self.folders = method, endpoint, folders
        self.calls = len(endpoint.calls)

    @initialize(room=ROOM, split=st.integers(0, 3))
    def search(self, room, split):
        self.replies = set()
        options = {**MODELS, "method": self.method, "candidates": 2, "seed": split}
        options |= {"base_url": self.endpoint.url, "max_calls": room + 30, "run_code": False}
        self.check(evolog.search(sums.tasks(16), out=next(self.folders), **options))

    @precondition(lambda self: self.summary.status == "paused")
    @rule(room=ROOM)
    def resume(self, room):
        self.go_on(room)

    @rule(more=st.integers(1, 2), room=ROOM)
    def extend(self, more, room):
        self.go_on(room, candidates=sum(self.summary.proposals.values()) + more)

    @precondition(lambda self: self.summary.best and self.summary.best.validation is not None)
    @rule()
    def finish(self):
        self.go_on(NO_CAP, finish=True)

    @precondition(lambda self: self.removable)
    @rule(choice=st.integers(0, 3))
    def rollback(self, choice):
        evolog.rollback(self.run, self.removable[choice % len(self.removable)])
        self.check(self.run)

    @rule(changes=CHANGES, back=st.sampled_from([0, 1, 7, 40]))
    def fork(self, changes, back):
        history = events(self.run.folder)
        # A regraded run has scores of its own only once the regrade has finished.
        regrades = [e["seq"] for e in history if e.get("regraded")]
        at = len(history) if regrades else max(len(history) - back, 3)
        self.replies = {e["key"] for e in history[:at] if e["type"] == "call_answered"}
        self.check(evolog.fork(self.run, next(self.folders), at=at, **changes))

    @precondition(lambda self: self.summary.best and self.summary.best.validation is not None)
    @rule(grader=GRADERS)
    def regrade(self, grader):
        calls = self.calls
        self.check(evolog.regrade(self.run, grader, out=next(self.folders)))
        assert (self.summary.status, self.calls) == ("done", calls)

    def go_on(self, room, **command):
        cap = self.run.status().spend.requests + room
        self.check(evolog.resume(self.run, max_calls=cap, **command))
        if self.summary.status != "done":
            assert room < NO_CAP
            assert self.summary.stop_reason == "max_calls"

    def check(self, run):
        self.run, self.summary = run, run.summary()
        rows = [row for row in run.archive() if row.state != "withdrawn"]
        has_spare_start = sum(row.proposal is None for row in rows) > 1
        self.removable = [row.id for row in reversed(rows) if row.proposal or has_spare_start]

        answered = Counter(reply["key"] for reply in events(run.folder, "call_answered"))
        assert self.replies <= answered.keys()
        assert answered.total() - len(self.replies) == len(self.endpoint.calls) - self.calls
        self.replies, self.calls = set(answered), len(self.endpoint.calls)
        if (run.folder / "best.json").exists():
            assert_replays(run.folder)
            assert_answers_agree(run)


@pytest.mark.parametrize("method", method_names())
def test_every_command_in_turn_keeps_the_promises(serve, tmp_path, method):
    """A few random sequences may leave a command out."""
    history = History(method, serve(), (tmp_path / str(number) for number in count()))
    history.search(NO_CAP, split=0)
    history.rollback(0)
    history.extend(2, room=8)
    history.fork({"remeasure": True}, back=1)
    history.resume(NO_CAP)
    history.regrade("exact")
    history.rollback(0)
    history.extend(1, room=8)
    history.finish()


@pytest.mark.parametrize("method", method_names())
def test_any_sequence_of_commands_keeps_the_promises(serve, tmp_path, method):
    endpoint, folders = serve(), (tmp_path / str(number) for number in count())
    limits = settings(
        max_examples=int(os.environ.get("EVOLOG_HISTORIES", "3")),
        stateful_step_count=7,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    start = seed(method)(lambda: History(method, endpoint, folders))
    run_state_machine_as_test(start, settings=limits)
