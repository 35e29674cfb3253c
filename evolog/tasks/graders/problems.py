"""Graders for problems: a verification script, ARC's grids and OpenEvolve's evaluators."""

from typing import Any, ClassVar

from evolog.events.tasks import Language, Task
from evolog.sandbox.confined import Job
from evolog.tasks.graders.attachments import unpacked
from evolog.tasks.graders.base import Grade, Services
from evolog.tasks.graders.code import (
    CodeGrader,
    crashed,
    feedback,
    graded,
    harness_job,
    solution_job,
    transcript,
)

ROOMY: dict[str, Any] = {"memory_mb": 4096, "processes": 512}
"""Limits under which numerical libraries, with their many threads, can work."""


class ScriptGrader(CodeGrader):
    """1 if a bash script succeeds, and the verification script then does in the same folder."""

    language: ClassVar[Language] = "bash"
    ceiling = 1.0
    answer_format = (
        "Give one fenced bash block. It runs in an empty folder, without a network, and can write "
        "nowhere else."
    )
    timeout_s: float = 60

    def check(self, task: Task) -> None:
        if "verification_script" not in task.reference:
            super().check(task)

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        if not (code := self.code(result)):
            return Grade(score=0, crashed=True, feedback="The reply holds no script.")
        verification = str(task.reference.get("verification_script", task.answer) or "")
        solution, verified = await services.confinement.run_and_check(
            Job(language="bash", source=code, timeout_s=self.timeout_s),
            Job(language="bash", source=verification, timeout_s=self.timeout_s),
        )
        if verified is None:
            return crashed(solution, str(solution.error))
        if verified.error is None:
            return Grade(score=1, feedback=transcript(solution))
        remarks = f"The verification failed.\n{transcript(verified)}\nThe solution ended with:"
        return Grade(score=0, feedback=feedback(solution, remarks))


class ArcGrader(CodeGrader):
    """The share of pairs for which either of two attempts gives the exact grid."""

    ceiling = 1.0
    needs = ("pairs",)

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        examiner = harness_job("arc.run", task.reference["pairs"])
        solution = solution_job(self.code(result, "transform_grid_attempt_1"), timeout_s=60)
        return graded(*await services.confinement.run_pair(examiner, solution, services.llm))


class OpenEvolveGrader(CodeGrader):
    """The score that the problem's own evaluator.py gives."""

    needs = ("folder", "files", "timeout_s", "timed")

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        reference, code = task.reference, self.code(result)
        limits = {**ROOMY, "timeout_s": reference["timeout_s"]}
        examiner = harness_job(
            "openevolve.run",
            reference["folder"],
            reference["timed"],
            files={"solution.py": code} if reference["timed"] else {},
            binary_files=unpacked(reference["files"]),
            **limits,
        )
        if not reference["timed"]:
            solution = solution_job(code, **limits)
            return graded(*await services.confinement.run_pair(examiner, solution, services.llm))
        # Calls across processes would be timed along with the solution, so the two share one.
        both = await services.confinement.run(examiner, services.llm)
        if both.error:
            return graded(None, both)
        return graded(both, both.model_copy(update={"stdout": ""}))  # It is full of timings.
