"""A tool loop on Anthropic's SDK, with streamed replies and a cached system prompt."""

import anthropic

SYSTEM = "You are a tutor who solves sums. End with a line that starts with 'Answer:'."
COUNT_DIGITS = {
    "name": "count_digits",
    "description": "Count the digits of a whole number.",
    "input_schema": {"type": "object", "properties": {"number": {"type": "integer"}}},
}

client = anthropic.Anthropic()


def answer(question):
    messages = [{"role": "user", "content": question}]
    while True:
        with client.messages.stream(
            model="claude-haiku-4-5",
            max_tokens=2048,
            thinking={"type": "enabled", "budget_tokens": 1024},
            system=[{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
            tools=[COUNT_DIGITS],
            messages=messages,
        ) as stream:
            reply = stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": str(len(str(block.input["number"]))),
            }
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
