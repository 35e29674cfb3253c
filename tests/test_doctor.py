"""`evolog doctor`, against a scripted endpoint."""

import json
import re

import pytest

from evolog.api import doctor as checkup
from evolog.errors import BadInput
from tests.support.endpoint import Endpoint, completion, error
from tests.support.runs import cli

SUM = '{"sum": "5"}'


def doctor(status=0, **options):
    report = json.loads(cli("doctor", "--json", status=status, **options).stdout)
    assert report["ok"] == (status == 0)
    assert all(check["next_step"] for check in report["checks"] if check["status"] != "ok")
    return {check["name"]: check for check in report["checks"]}


def test_without_a_model_no_call_is_made(serve):
    endpoint = serve()
    lines = cli("doctor", base_url=endpoint.url).stdout.splitlines()
    statuses = {line.split()[1]: line.split()[0] for line in lines if not line.startswith(" ")}
    assert [statuses[name] for name in ("endpoint", "interpreter", "confinement")] == ["ok"] * 3
    assert (statuses["data"], "model" in statuses, endpoint.calls) == ("note", False, [])


def test_one_answered_call_finds_the_cap_field_and_the_json_mode(serve):
    def script(call):
        if "max_tokens" in call.body:
            return error(400, "Use 'max_completion_tokens' instead of 'max_tokens'.")
        if call.body["response_format"]["type"] == "json_schema":
            return error(400, "This response_format type is unavailable now")
        return SUM

    endpoint = serve(script)
    checks = doctor(model="gpt-6-luna", base_url=endpoint.url)
    assert checks["token cap"]["detail"] == "max_completion_tokens"
    assert checks["JSON mode"]["detail"] == "json_object"
    assert re.match(r"\$[\d.]+ in, ", checks["price"]["detail"])
    assert ("extra local" in checks, "extra dev" in checks, len(endpoint.calls)) == (True, False, 3)


def test_what_a_run_can_do_without_is_a_note(serve):
    checks = doctor(model="mine", base_url=serve(lambda _: "Five.").url)
    assert [checks[name]["status"] for name in ("JSON mode", "price")] == ["note", "note"]


@pytest.mark.parametrize(
    ("script", "name", "step"),
    [
        (lambda _: error(401, "Wrong key: sk-the-key"), "model", "Check the key"),
        (lambda _: error(402), "model", "Top up"),
        (lambda _: "", "model", "another model"),
        (
            lambda _: completion(SUM, usage={"prompt_tokens": 9, "completion_tokens": 5000}),
            "token cap",
            "--max-calls",
        ),
    ],
)
def test_a_failure_comes_with_its_next_step(serve, monkeypatch, script, name, step):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-key")
    checks = doctor(1, model="mine", base_url=serve(script).url)
    assert step in checks[name]["next_step"]
    assert "sk-the-key" not in str(checks)


def test_an_endpoint_that_has_stopped_fails_and_a_missing_sandbox_is_a_note(monkeypatch):
    def no_landlock(_):
        raise BadInput("This kernel has no Landlock.")

    monkeypatch.setattr(checkup, "require_backend", no_landlock)
    with Endpoint(None) as endpoint:
        pass
    checks = doctor(1, model="mine", base_url=endpoint.url)
    assert "--base-url" in checks["endpoint"]["next_step"]
    assert checks["confinement"]["status"] == "note"
