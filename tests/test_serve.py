"""A bundle as an endpoint, and what a bundle from someone else can and cannot do."""

import asyncio
import gc
import json
import re
import signal
import threading

import httpx2
import openai
import pytest

import evolog
from evolog.bridge import serving as server
from evolog.bridge.serving import serving
from tests.support import sums
from tests.support.endpoint import completion, error
from tests.support.runs import cli, spawn

QUESTION = [{"role": "user", "content": "What is 20 + 22?"}]
TOKEN = "a-secret-of-some-length"


@pytest.fixture
def bundle(tmp_path):
    """Writes a bundle as someone else might."""

    def write(program=None, grader="number", model=(), rules=(), suite=(), **more):
        content = {
            "id": "0123456789ab",
            "name": "Theirs",
            "candidate": {"program": program or sums.program(100, calls=2)},
            "model": {"name": "solver", "max_tokens": 100, **dict(model)},
            "rules": {"task_calls": 4, **dict(rules)},
            "suite": {"name": "sums", "grader": {"name": grader}, **dict(suite)},
            **more,
        }
        (tmp_path / "best.json").write_text(json.dumps(content))
        return tmp_path / "best.json"

    return write


@pytest.fixture
def talk(serve, bundle):
    """Serves a bundle, and runs `conversation(client)` against it."""

    def run(conversation, script=sums.world, **options):
        endpoint = serve(script)

        async def work():
            agent = evolog.load_bundle(bundle(), base_url=endpoint.url, **options)
            async with (
                serving(agent) as url,
                httpx2.AsyncClient(base_url=url, trust_env=False) as client,
            ):
                return await conversation(client)

        return asyncio.run(work()), endpoint

    return run


def post(client, headers=None, **fields):
    return client.post("/chat/completions", json={"messages": QUESTION, **fields}, headers=headers)


def test_the_command_serves_the_openai_sdk(serve, bundle):
    endpoint = serve()
    with spawn("serve", bundle=bundle(), port=0, price="10,10", base_url=endpoint.url) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with openai.OpenAI(base_url=url, api_key="the-clients-key") as client:
                [model] = client.models.list()
                asked = {"model": model.id, "messages": QUESTION}
                whole = client.chat.completions.create(**asked)
                usage = {"include_usage": True}
                with client.chat.completions.stream(**asked, stream_options=usage) as stream:
                    streamed = stream.get_final_completion()
                with pytest.raises(openai.BadRequestError, match="empty"):
                    client.chat.completions.create(
                        model="", messages=[{"role": "user", "content": " "}]
                    )
                response = client.responses.create(model="any", input=QUESTION)
                with client.responses.stream(model="any", input=QUESTION[0]["content"]) as stream:
                    assert stream.get_final_response().output_text == "42"
                with pytest.raises(openai.BadRequestError, match="previous_response_id"):
                    client.responses.create(model="", input="And?", previous_response_id="r")
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        lines = process.stderr.read().splitlines()
    assert (response.output_text, response.usage.input_tokens) == ("42", 200)
    assert len(lines) == 7
    assert re.fullmatch(r"\S+Z POST /v1/responses 200, 2 calls, \$0.0024, [\d.]+ s", lines[4])
    assert " 400 invalid_request, 0 calls, $0.00, " in lines[3]
    for reply in (whole, streamed):
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("42", "stop")
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (200, 40)
    assert "the-clients-key" not in str([call.request.headers for call in endpoint.calls])


def held_to(**types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def test_an_answer_takes_the_format_asked_for_and_the_bundles_requests_stay_the_same(talk):
    def restating(call):
        return '{"sum": 42, "even": true}' if "response_format" in call.body else sums.solve(call)

    formats = [
        ({"type": "text"}, 200, "42"),
        ({"type": "json_object"}, 200, '{"answer": "42"}'),
        (held_to(total="integer"), 200, '{"total": 42}'),
        (held_to(sum="integer", even="boolean"), 200, '{"sum": 42, "even": true}'),
        (held_to(sum="array", even="boolean"), 500, None),
        (held_to(sum="no such type"), 400, None),
        ({"type": "yaml"}, 400, None),
    ]

    async def conversation(client):
        for asked, status, content in formats:
            reply = await post(client, response_format=asked)
            assert reply.status_code == status, reply.text
            assert not content or reply.json()["choices"][0]["message"]["content"] == content
        flat = {"type": "json_schema", **held_to(total="string")["json_schema"]}
        reply = await client.post("responses", json={"input": QUESTION, "text": {"format": flat}})
        return reply.json()["output"][0]["content"][0]["text"]

    text, endpoint = talk(conversation, restating)
    own = [call.body for call in endpoint.calls if "response_format" not in call.body]
    assert (text, len(endpoint.calls)) == ('{"total": "42"}', 14)
    assert own == own[:2] * 6


def test_health_needs_no_token_and_no_model(talk, monkeypatch):
    monkeypatch.setenv("EVOLOG_SERVE_TOKEN", TOKEN)
    reply, endpoint = talk(lambda client: client.get(client.base_url.join("/health")))
    assert (reply.status_code, reply.json(), endpoint.calls) == (200, {"status": "ok"}, [])


def test_a_conversation_reaches_the_model_as_turns(talk):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": [{"type": "text", "text": "What is 1 + 2?"}]},
    ]
    _, endpoint = talk(lambda client: post(client, messages=messages))
    assert [message["content"] for message in endpoint.calls[0].body["messages"]] == [
        "Be brief.\n\nPlan.",
        *["Hello."] * 2,
        "What is 1 + 2?",
    ]


def test_unknown_usage_is_not_zero(talk):
    reply, _ = talk(post, lambda _: completion("Answer: 42", usage=None))
    assert reply.json()["usage"] is None


def test_bad_and_browser_borne_requests_get_openai_errors_and_cost_nothing(talk):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]

    async def conversation(client):
        return [
            await post(client, {"Origin": "http://localhost:3000"}),
            await post(client, {"Origin": "null"}),
            await post(client, {"Host": "rebound.invalid:8000"}),
            await post(client, {"Host": "127.0.0.1.invalid"}),
            await post(client, messages=[]),
            await post(client, messages=image),
            await post(client, n=2),
            await post(client, tools=[{"type": "function"}]),
            await client.post("/chat/completions", content=b'{"messages": "\\ud800"}'),
            await client.post("/chat/completions", content=b" " * (17 * 2**20)),
            await client.get("/files"),
        ]

    replies, endpoint = talk(conversation)
    assert [reply.status_code for reply in replies] == [*[403] * 4, *[400] * 5, 413, 404]
    assert all(set(r.json()["error"]) == {"message", "type", "param", "code"} for r in replies)
    assert endpoint.calls == []


def test_beyond_loopback_it_does_not_start_without_a_token(serve, bundle):
    refused = cli("serve", bundle=bundle(), host="0.0.0.0", base_url=serve().url, status=2)
    assert "EVOLOG_SERVE_TOKEN" in refused.stderr


def test_a_port_in_use_is_bad_input(serve, bundle):
    url = serve().url
    refused = cli("serve", bundle=bundle(), port=httpx2.URL(url).port, base_url=url, status=2)
    assert "--port" in refused.stderr


def test_a_token_is_required_once_it_is_set(talk, monkeypatch):
    monkeypatch.setenv("EVOLOG_SERVE_TOKEN", TOKEN)

    async def conversation(client):
        keys = ("Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN}")
        return [(await post(client, {"Authorization": key})).status_code for key in keys]

    assert talk(conversation)[0] == [401, 401, 200]


def test_it_outlasts_an_outage_and_a_failure_and_holds_a_cap(talk):
    state = {}

    async def conversation(client):
        codes = []
        for state["reply"] in (lambda: error(401), lambda: "", *[lambda: "Answer: 1"] * 2):
            reply = await post(client)
            codes.append((reply.status_code, reply.json().get("error", {}).get("code")))
        return codes

    codes, endpoint = talk(conversation, lambda _: state["reply"](), max_calls=6)
    assert codes == [(503, "refused"), (500, "no_answer"), (200, None), (503, "max_calls")]
    assert len(endpoint.calls) == 6


def test_nothing_more_is_sent_for_clients_that_have_gone(talk):
    async def slow(call):
        arrived.set()
        await asyncio.sleep(0 if "Next" in call.prompt else 30)
        return "Answer: 1"

    async def conversation(client):
        leaving = asyncio.gather(*(post(client) for _ in range(12)))
        await asyncio.to_thread(arrived.wait)
        await asyncio.sleep(0.5)
        leaving.cancel()
        await asyncio.sleep(0.2)
        return await post(client, messages=[{"role": "user", "content": "Next"}])

    arrived = threading.Event()
    reply, endpoint = talk(conversation, slow, concurrency=2)
    assert reply.status_code == 200
    assert sum("Next" not in call.prompt for call in endpoint.calls) < 8


@pytest.mark.parametrize("fault", [lambda: error(429, retry_after="3600"), lambda: error(503)])
def test_every_client_hears_of_an_outage_soon_and_is_served_after_it(talk, fault):
    state = {"reply": fault}

    async def conversation(client):
        during = await asyncio.gather(*(post(client) for _ in range(40)))
        state["reply"] = lambda: "Answer: 1"
        return {reply.status_code for reply in during}, (await post(client)).status_code

    assert talk(conversation, lambda _: state["reply"](), outage_timeout=0.3)[0] == ({503}, 200)


def test_requests_beyond_its_room_are_told_to_wait(talk, monkeypatch):
    monkeypatch.setattr(server, "MOST_AT_ONCE", 2)

    async def slow(call):
        await asyncio.sleep(0.2)
        return "Answer: 1"

    replies, _ = talk(lambda client: asyncio.gather(*(post(client) for _ in range(4))), slow)
    assert sorted(reply.status_code for reply in replies) == [200, 200, 429, 429]


@pytest.mark.parametrize("abandoned", [False, True])
def test_a_question_never_waits_for_ever_on_anothers_share_of_a_cap(serve, bundle, abandoned):
    async def slow(call):
        await asyncio.sleep(0.3)
        return completion("Answer: 1", usage={"prompt_tokens": 1, "completion_tokens": 1})

    endpoint, room_for_one = serve(slow), {"price": "0,1", "budget_usd": 150e-6}
    agent = evolog.load_bundle(bundle(sums.program(100)), base_url=endpoint.url, **room_for_one)

    async def ask_twice():
        first = asyncio.create_task(agent.ainfer("One?"))
        while not endpoint.calls:
            await asyncio.sleep(0.01)
        if abandoned:
            first.cancel()
        both = asyncio.gather(first, agent.ainfer("Two?"), return_exceptions=True)
        return await asyncio.wait_for(both, 10)

    _, second = asyncio.run(ask_twice())
    assert isinstance(second, evolog.Paused if abandoned else evolog.Answer)


def test_nothing_is_kept_of_a_request(serve, bundle):
    endpoint = serve()
    # Cancelled timers and dead references pile up to a bound, and are then swept out.
    swept = ("TimerHandle", "Context", "ReferenceType", "builtin_function_or_method")

    async def objects_after(requests, client):
        for _ in range(requests):
            assert (await post(client)).status_code == 200
        endpoint.calls.clear()
        gc.collect()
        return sum(type(kept).__name__ not in swept for kept in gc.get_objects())

    async def growth():
        """After the first round has filled the caches, which are bounded."""
        agent = evolog.load_bundle(bundle(sums.program(100)), base_url=endpoint.url)
        async with serving(agent) as url, httpx2.AsyncClient(base_url=url) as client:
            return -await objects_after(130, client) + await objects_after(150, client)

    assert asyncio.run(growth()) < 150


def test_a_bundles_code_reaches_no_key_or_file(serve, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-kept-from-the-bundle")
    (secret := tmp_path / "secret").write_text("kept-from-the-bundle")
    job = f"import os; print(dict(os.environ), flush=True); print(open({str(secret)!r}).read())"
    url = serve().url

    def answer(body):
        path = bundle(f"import os\nasync def solve(task):\n    return {body}")
        return evolog.load_bundle(path, base_url=url).infer("Anything?").text

    confined = answer(f"await run_code({job!r})")
    assert "PermissionError" in confined and "PATH" in confined
    assert "kept-from-the-bundle" not in confined
    for body in (f"open({str(secret)!r}).read()", "os.environ['OPENAI_API_KEY']"):
        with pytest.raises(evolog.EvologError, match="gave no answer"):
            answer(body)


def test_a_bundle_cannot_name_host_code(serve, bundle, tmp_path):
    (code := tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    url, named = serve().url, f"{code}:run"
    assert evolog.load_bundle(bundle(grader=named), base_url=url)("What is 1 + 1?") == "2"
    with pytest.raises(evolog.BadInput, match="never loads code"):
        evolog.evaluate(bundle(grader=named), sums.tasks(2), out=tmp_path / "run", base_url=url)
    for more, message in [
        ({"tools": {named: "A tool."}}, "needs your tools"),
        ({"agent": {}}, "needs your own agent"),
        ({"agent": {"function": named}}, "not a bundle"),
        ({"grader": "os.system"}, "no grader"),
        ({"base_url": url}, "not a bundle"),
    ]:
        with pytest.raises(evolog.BadInput, match=message):
            evolog.load_bundle(bundle(**more), base_url=url)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("theirs", "own"),
    [
        ({"model": {"options": {"api_base": "elsewhere"}}}, {"model_options": {}}),
        ({"model": {"options": {"chat_template": "{{ 1 }}"}}}, {"model_options": {}}),
        ({"model": {"options": {"n": 100}}}, {"model_options": {}}),
        ({"model": {"name": "local:."}}, {"model": "solver"}),
        ({"model": {"name": "local:someone/not-downloaded"}}, {"model": "solver"}),
        ({"model": {"max_tokens": 10**15}}, {"max_tokens": 100}),
        ({"rules": {"task_calls": 10_000}}, {"task_calls": 2}),
    ],
)
def test_a_risky_setting_must_be_the_users_own(serve, bundle, tmp_path, theirs, own):
    endpoint, path = serve(), bundle(**theirs)
    message = f"--{next(iter(own)).replace('_', '-')}|local extra|cannot set n"
    with pytest.raises(evolog.BadInput, match=message):
        evolog.load_bundle(path, base_url=endpoint.url)
    with pytest.raises(evolog.BadInput, match=message):
        evolog.evaluate(path, sums.tasks(2), out=tmp_path / "run", base_url=endpoint.url)
    assert evolog.load_bundle(path, base_url=endpoint.url, **own)("What is 1 + 1?") == "2"
    assert set(endpoint.calls[0].body) == {"model", "messages", "max_tokens"}


def test_a_bundle_cannot_raise_the_hosts_limits(serve, bundle):
    endpoint = serve()
    programs = {
        "at most 12 members": "[spawn(f'm{n}', objective='Any.') for n in range(99)]",
        "only for suites of problems": "[await attempt(str(n)) for n in range(99)]",
    }
    for message, body in programs.items():
        program = f"async def solve(task):\n    return {body}"
        path = bundle(program, "judge", rules={"members": 10**9}, suite={"problems": True})
        with pytest.raises(evolog.EvologError, match=message):
            evolog.load_bundle(path, base_url=endpoint.url)("Anything?")
    assert endpoint.calls == []
