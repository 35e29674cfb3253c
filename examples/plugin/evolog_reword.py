"""A method, a suite and a grader in a package: `evolog search doubling --method reword`."""

from evolog.extend import (
    Candidate,
    Design,
    Grade,
    Grader,
    GraderSpec,
    Invalid,
    Method,
    Proposal,
    Suite,
    Task,
    TaskSet,
    consult,
)

PROGRAM = 'async def solve(task):\n    return await ask(task.prompt, system=prompts["system"])'


def design(name, system):
    return Design(name=name, candidate=Candidate(program=PROGRAM, prompts={"system": system}))


class Reword(Method):
    """Climbs by rewriting the leader's system prompt."""

    def seeds(self):
        return [design("Plain", "Answer the question.")]

    async def propose(self, desk):
        leader = desk.archive.best
        request = f"Improve this system prompt:\n{leader.candidate.prompts['system']}"

        async def read(reply):
            return design(f"Rewording {desk.number}", reply)

        try:
            return Proposal(await consult(desk, lambda room: request, read, tries=1), leader.id)
        except Invalid as invalid:
            return Proposal(rejection=invalid.rejection)


class LastWord(Grader):
    """Also offered for any task file, as `--grader last-word`."""

    answer_format = "End your reply with the answer, as one word."

    async def grade(self, task, result, services):
        return Grade(score=result.split()[-1:] == [task.answer])


def doubling(options, seed):
    tasks = [Task(id=str(n), prompt=f"What is {n} + {n}?", answer=str(2 * n)) for n in range(60)]
    return TaskSet(Suite(name="doubling", grader=GraderSpec(name="last-word")), tasks)
