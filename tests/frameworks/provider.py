"""A scripted provider that speaks chat completions, Responses, Messages and embeddings.

Its models call the first tool that they are offered, and then do the sum. They get most sums wrong
until a prompt holds `ADVICE`, which its proposer adds to every prompt that it is shown.
"""

import base64
import json
import re
import struct

from tests.support import sums
from tests.support.endpoint import completion, error

SKILL = 25
ADVICE = "Check each total twice."
SIGNATURE = "signed-by-the-provider"
"""Goes out with each tool call, in a place that the provider's real counterpart would check."""


def script(call):
    if call.body.get("stream"):
        return error(400, "This provider does not stream.")
    if call.body["model"] == "proposer":
        return _propose(call.body)
    return ROUTES[route(call)](call.body) | {"model": call.body["model"]}


def route(call):
    return call.request.path.removeprefix("/v1/")


def _propose(body):
    shown = re.findall(r"```(prompt:\S+)\n(.*?)\n```", body["messages"][0]["content"], re.DOTALL)
    rewritten = (sums.fenced(f"{text} {ADVICE}", label) for label, text in shown)
    return "Name: Check twice\nIt slips.\n" + "".join(rewritten)


def _text(body):
    asked = json.dumps(body)
    total = 65  # For evolog's own first request.
    if found := re.search(r"What is (\d+) \+ (\d+)\?", asked):
        slips = ADVICE not in asked and sums.chance(found[0]) >= SKILL
        total = int(found[1]) + int(found[2]) + slips
    if "<total>" in asked:  # DSPy's format.
        return f"<plan>\nAdd.\n</plan>\n\n<total>\n{total}\n</total>"
    return f"Answer: {total}"


def _tool_to_call(body):
    """The first tool's name, unless a tool has been called already."""
    if body.get("tools") and "call_1" not in json.dumps(body):
        return body["tools"][0].get("function", body["tools"][0])["name"]
    return None


def _chat(body):
    reply = completion(_text(body))
    if name := _tool_to_call(body):
        function = {"name": name, "arguments": '{"number": 12}'}
        calls = [{"id": "call_1", "type": "function", "function": function}]
        reply = completion(None, "tool_calls", tool_calls=calls)
    reply["choices"][0]["index"] = 0
    reply["usage"]["total_tokens"] = 120
    return {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, **reply}


def _responses(body):
    part = {"type": "output_text", "text": _text(body), "annotations": []}
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}]
    if name := _tool_to_call(body):
        output = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
            {"type": "function_call", "call_id": "call_1", "name": name, "arguments": "{}"},
        ]
    output[-1]["status"] = "completed"
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 120,
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "status": "completed"}
    return {**head, "output": output, "usage": usage}


def _messages(body):
    content, stop = [{"type": "text", "text": _text(body)}], "end_turn"
    if name := _tool_to_call(body):
        stop = "tool_use"
        content = [
            {"type": "thinking", "thinking": "Count first.", "signature": SIGNATURE},
            {"type": "tool_use", "id": "call_1", "name": name, "input": {"number": 12}},
        ]
    usage = {"input_tokens": 100, "output_tokens": 20}
    head = {"id": "msg_1", "type": "message", "role": "assistant"}
    return {**head, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def _embeddings(body):
    def embed(text):
        vector = [1.0 + sums.chance(text, axis) for axis in range(4)]
        if body.get("encoding_format") == "base64":
            return base64.b64encode(struct.pack("<4f", *vector)).decode()
        return vector

    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    data = [{"object": "embedding", "index": n, "embedding": embed(t)} for n, t in enumerate(texts)]
    return {"object": "list", "data": data, "usage": {"prompt_tokens": 8, "total_tokens": 8}}


ROUTES = {
    "chat/completions": _chat,
    "responses": _responses,
    "messages": _messages,
    "embeddings": _embeddings,
}
