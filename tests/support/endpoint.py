"""A scripted OpenAI-compatible endpoint on loopback. It shows mechanics, never model quality."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Call:
    number: int
    body: dict
    request: web.Request

    @property
    def model(self):
        return self.body["model"]

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def text(self):
        return "\n".join(str(message.get("content")) for message in self.body["messages"])

    @property
    def is_preflight(self):
        return "boxes of 12 pens" in self.prompt


def completion(content, finish="stop", usage=True, **message):
    """The body of a reply. By default it reports 100 tokens in and 20 out."""
    choice = {
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 20} if usage is True else usage
    return {"choices": [choice], **({"usage": usage} if usage else {})}


def error(status, body="failure", **headers):
    body = {"error": {"message": body}} if isinstance(body, str) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response(body, status=status, headers=headers)


class Endpoint:
    """`script(call)`, sync or async, returns a reply's text, its whole body, or a response."""

    def __init__(self, script, routes=("chat/completions",)):
        self.script, self.routes = script, routes
        self.calls = []
        self.in_flight = self.most_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._wait_for(self._start())
        return self

    def __exit__(self, *_):
        self._wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def prompts(self, model):
        return [c.prompt for c in self.calls if c.model == model and not c.is_preflight]

    def _wait_for(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        if not request.path.endswith(self.routes):
            return error(404, "No such route")
        body = json.loads(await request.read())
        call = Call(len(self.calls), body, request)
        self.calls.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.script(call)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response(reply if isinstance(reply, dict) else completion(reply))
