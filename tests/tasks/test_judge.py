"""A judge that gives no score: the run ends if one answer is the cause, and else pauses."""

import json

import pytest

from tests.support import sums
from tests.support.runs import events

ECHO = "async def solve(task):\n    return task.prompt"
TASKS = [{"prompt": f"Topic {number}.", "answer": "Anything"} for number in range(12)]


@pytest.fixture
def judged(search):
    def run(judge):
        def script(call):
            return (
                judge(call) if call.model == "judge" and not call.is_preflight else sums.world(call)
            )

        options = {"grader": "judge", "judge_model": "judge", "train_frac": 0, "test_frac": 0}
        result = search(script, TASKS, ECHO, candidates=0, repeats=1, **options)
        episodes = events(result.folder, "episode_finished")
        return result.summary().status, sorted((e["outcome"], e["score"]) for e in episodes)

    return run


def verdict(score):
    return json.dumps({"reasoning": "Compared.", "score": score})


@pytest.mark.parametrize("refusal", ["I will not grade that.", "", verdict("unclear")])
def test_an_answer_that_cannot_be_judged_is_counted_apart(judged, refusal):
    status, episodes = judged(lambda call: refusal if "Topic 7." in call.prompt else verdict("1/1"))
    assert (status, episodes) == ("done", [*[("scored", 1)] * 11, ("unusable", 0)])


def test_a_judge_that_has_stopped_working_scores_nothing(judged):
    assert judged(lambda call: "") == ("paused", [])


def test_a_judge_that_often_fails_pauses_the_run(judged):
    status, episodes = judged(lambda call: verdict(4 if "Topic" in call.prompt else 1))
    assert status == "paused"
    assert len(episodes) <= 2
