"""The `openevolve` grader."""

from evolog.benchmarks.common.attachments import unpacked
from evolog.events.tasks import Task
from evolog.tasks.graders.base import Grade, Services
from evolog.tasks.graders.code import ROOMY, CodeGrader, graded, harness_job, solution_job


class OpenEvolveGrader(CodeGrader):
    """The score that the problem's own evaluator.py gives."""

    needs = ("folder", "files", "timeout_s", "timed")

    async def grade(self, task: Task, result: str, services: Services) -> Grade:
        reference, code = task.reference, self.code(result)
        limits = {**ROOMY, "timeout_s": reference["timeout_s"]}
        examiner = harness_job(
            f"{__package__}.examiner:run",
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
