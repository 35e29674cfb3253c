"""Searching on an agent that runs in this process, as one defined in a notebook does.

It needs OPENAI_API_KEY, or another endpoint in OPENAI_BASE_URL.
"""

from openai import OpenAI

import evolog

SYSTEM = "Reply with the number only."


def answer(question, gateway):
    with OpenAI(**gateway) as client:
        return client.responses.create(
            model="gpt-6-luna", instructions=SYSTEM, input=question
        ).output_text


tasks = [
    {"prompt": f"What is {n**4} + {n**5}?", "answer": str(n**4 + n**5)} for n in range(90, 100)
]
run = evolog.search(
    tasks,
    out="runs/own-agent",
    model="gpt-6-luna",
    agent=answer,
    prompts={"system": SYSTEM},
    candidates=1,
    repeats=1,
    run_code=False,
)
print(evolog.load_bundle(run.folder, agent=answer)("What is 20 + 22?"))
