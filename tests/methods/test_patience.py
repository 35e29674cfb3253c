"""When a raced search gives up, and how many proposals it makes if it does not."""

import json
import re

import pytest

from evolog.api.plan import plan_search
from tests.support import sums

PROPOSALS = {
    "mflow": lambda text: sums.fenced(json.dumps({"prompts": {"agent": text}}), "json"),
    "metan": lambda text: sums.fenced(f"additional_context = {text!r}", "pre_process"),
}


def stopping_point(search, method, skill):
    """Of a search whose start gets 70% right, and whose children each get others wrong."""

    def solver(call):
        if not (found := re.search(r"What is (\d+) \+ (\d+)\?", call.text)):
            return "Ready."
        variant = re.search(r"Variant \d+", call.text)
        is_right = sums.chance(found[0], variant and variant[0]) < (skill if variant else 70)
        return f"Answer: {int(found[1]) + int(found[2]) + (not is_right)}"

    script = sums.proposing(*(PROPOSALS[method](f"Variant {n}.") for n in range(24)), solver=solver)
    run = search(script, sums.tasks(200), method=method, candidates=24, repeats=1)
    return run.summary().proposals["kept"]


@pytest.mark.parametrize("method", PROPOSALS)
def test_proposals_that_were_dropped_in_doubt_do_not_end_a_search_as_soon(search, method):
    assert stopping_point(search, method, skill=0) <= 8
    assert stopping_point(search, method, skill=50) >= 20


@pytest.mark.parametrize(("method", "raced", "published"), [("adas", 20, 12), ("mflow", 32, 20)])
def test_racing_makes_more_proposals_unless_their_number_is_given(method, raced, published):
    def proposals(**options):
        plan = plan_search(sums.tasks(), offline=True, model="m", method=method, **options)
        return plan.settings.candidates

    assert (proposals(), proposals(exhaustive=True)) == (raced, published)
    assert proposals(candidates=7) == proposals(candidates=7, exhaustive=True) == 7
