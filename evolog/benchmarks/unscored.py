"""GAIA and tau3, whose files the shared folder keeps for other tools."""

from typing import NoReturn

from evolog.errors import BadInput
from evolog.tasks.suites import Benchmark, SuiteOptions


def _refuse(options: SuiteOptions, seed: int) -> NoReturn:
    raise BadInput(
        "gaia and tau3 have no split or grader: evolog only keeps their files (`evolog "
        "data prepare NAME --source DIR`). To search, give a task file and a --grader of your own."
    )


UNSCORED = Benchmark(_refuse, imported=True)
