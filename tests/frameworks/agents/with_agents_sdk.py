"""An OpenAI Agents SDK agent in which a small model hands over to a large one."""

from agents import Agent, Runner

tutor = Agent(
    name="Tutor",
    model="gpt-4.1",
    instructions="You are a tutor who solves sums. End with a line that starts with 'Answer:'.",
)
front_desk = Agent(
    name="Front desk",
    model="gpt-4.1-nano",
    instructions="You greet pupils at the front desk. Hand every sum over to the tutor.",
    handoffs=[tutor],
)


async def answer(question):
    return (await Runner.run(front_desk, question)).final_output
