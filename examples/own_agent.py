"""An agent that knows nothing of evolog. Search on it as a function, or as a command:

    evolog search tasks.csv --model gpt-6-luna --agent examples/own_agent.py:answer \
        --prompt "system=Solve the problem. End with a line that starts with 'Answer:'."

    evolog search tasks.csv --model gpt-6-luna --agent-command "python examples/own_agent.py"
"""

import sys

from openai import OpenAI

SYSTEM = "Solve the problem. End with a line that starts with 'Answer:'."

client = OpenAI()


def answer(question):
    reply = client.chat.completions.create(
        model="gpt-6-luna",
        messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}],
    )
    return reply.choices[0].message.content


if __name__ == "__main__":
    print(answer(sys.stdin.read()))
