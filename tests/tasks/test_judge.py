"""The check of a judge before a run, and what happens when it gives no score."""

import asyncio
import json
import random
import re

import pytest

from evolog.errors import BadInput, Paused
from evolog.tasks.graders.base import Unscorable
from tests.support import sums
from tests.support.runs import MODELS, cli, events
from tests.tasks.test_choosing import fit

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
        result = search(script, TASKS, ECHO, candidates=0, repeats=1, rubric="Apt?", **options)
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


class Judge:
    """Services whose judge scores by `rule(is_right, stream)`, with one draw for each prompt."""

    def __init__(self, rule, seed=0):
        self.rule, self.seed, self.prompts = rule, seed, set()

    async def judge(self, prompt, fields, usable):
        self.prompts.add(prompt)
        reference, response = re.findall(r"<(?:reference|response)-\w+>\n(.*)", prompt)
        score = self.rule(reference == response, random.Random(f"{self.seed} {prompt}"))
        return {"reasoning": "Compared.", "score": f"{min(max(score, 0), 1):.2f}"}


def check(rule, runs=1, count=20, **options):
    """For each seed, the message of the pause, if any, and the number of calls."""
    answers, prompts = ([f"{word} {n}" for n in range(count)] for word in ("Reply", "Question"))
    loaded, grader = fit(answers, prompts, "judge", **options)

    async def once(judge):
        try:
            await grader.preflight(loaded.tasks, judge)
        except Paused as pause:
            assert pause.reason == "judge"
            return str(pause), len(judge.prompts)
        return None, len(judge.prompts)

    return [asyncio.run(once(Judge(rule, seed))) for seed in range(runs)]


RANDOM = {
    "coin": lambda right, stream: stream.randrange(2),
    "uniform": lambda right, stream: stream.random(),
}
NOISY = {
    "errs one time in ten": lambda right, stream: right != (stream.random() < 0.1),
    "wavers": lambda right, stream: stream.gauss(0.3 + 0.5 * right, 0.15),
}


@pytest.mark.parametrize("count", [1, 20])
def test_a_sound_judge_is_checked_in_a_dozen_calls(count):
    assert check(lambda right, _: right, count=count) == [(None, 12)]


@pytest.mark.parametrize("rubric", [None, "Is it helpful?"])
@pytest.mark.parametrize("name", [*RANDOM, *NOISY])
def test_a_random_judge_is_caught_and_a_noisy_one_is_not(name, rubric):
    paused = [message for message, _ in check((RANDOM | NOISY)[name], 50, rubric=rubric) if message]
    assert len(paused) >= 48 if name in RANDOM else len(paused) <= 2
    assert name in NOISY or "does not agree with itself" in paused[0]


def test_a_judge_must_prefer_the_right_answer_unless_its_rubric_may_not_care(caplog):
    [(message, calls)] = check(lambda *_: 1)
    assert "does not prefer a task's own answer" in message and calls == 12
    assert check(lambda *_: 1, rubric="Is it polite?") == [(None, 12)]
    assert "does not prefer a task's own answer" in caplog.text


def test_a_filtered_request_does_not_fail_the_check():
    def rule(right, stream):
        if stream.random() < 0.15:
            raise Unscorable("filtered")
        return right

    assert {message for message, _ in check(rule, 5)} == {None}


def test_the_judge_is_compared_with_peoples_scores(tmp_path, caplog):
    rows = "Question 1,Reply 1,5\nQuestion 2,No,1\nQuestion 3,The third reply,4\n"
    (file := tmp_path / "scored.csv").write_text(f"question,answer,score\n{rows}")
    assert check(lambda right, _: right, judge_check=file)[0][0] is None
    assert "on 2 of 3 scored answers" in caplog.text
    assert "row 4, people gave 0.75 and the judge 0.00 to 'The third reply'" in caplog.text
    file.write_text("prompt,response,score\nQuestion 1,Reply 1,good")
    with pytest.raises(BadInput, match="row 2 is not a number"):
        check(None, judge_check=file)


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_search_checks_its_judge_before_the_solver_is_paid(serve, tmp_path, is_sound):
    solved = []

    def script(call):
        if call.is_preflight:
            return sums.world(call)
        if call.model != "judge":
            solved.append(call)
            return "Answer: Reply 1"
        reference, response = re.findall(r"<(?:reference|response)-\w+>\n(.*)", call.prompt)
        score = reference == response if is_sound else random.Random(call.prompt).random()
        return f"At first, {verdict(0.5)}. But then: {verdict(round(score, 2))}"

    rows = "".join(f"Question {n},Reply {n}\n" for n in range(12))
    (tmp_path / "t.csv").write_text(f"prompt,answer\n{rows}")
    (tmp_path / "scored.csv").write_text("prompt,response,score\nQuestion 1,Reply 1,pass")
    options = MODELS | {"grader": "judge", "judge_model": "judge", "base_url": serve(script).url}
    options |= {"judge_check": tmp_path / "scored.csv", "candidates": 0, "out": tmp_path / "run"}
    shown = cli(
        "search", tmp_path / "t.csv", "--yes", status=0 if is_sound else 3, **options
    ).output
    assert bool(solved) == is_sound
    assert ("with people on 1 of 1" if is_sound else "does not agree with itself") in shown
