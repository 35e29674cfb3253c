"""A DSPy program with default settings, which include its caches."""

import dspy

dspy.configure(lm=dspy.LM("openai/gpt-4o-mini"))


class Solve(dspy.Signature):
    """You are a tutor who solves sums.
    Give the total as a whole number."""

    question: str = dspy.InputField()
    total: int = dspy.OutputField()


solve = dspy.ChainOfThought(Solve)


def answer(question):
    return solve(question=question).total
