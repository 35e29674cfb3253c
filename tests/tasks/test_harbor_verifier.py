"""Harbor's verifier is out of the solution's reach. These tasks' image has Python."""

import pytest

from tests.sandbox.images import containers, local_image, podman
from tests.tasks.test_harbor import SOLUTION, WRITE_REWARDS, grade, greeting


@pytest.fixture(scope="module")
def image():
    with local_image(python=True) as image:
        yield image


def test_a_solution_cannot_plant_code_in_the_verifier_or_write_the_reward_from_it(image, tmp_path):
    verifier = """#!/bin/bash
        ./run; python3 -c 'import json, sys; sys.exit(json.dumps(1) != "1")' &&
        grep -qx hello out.txt; echo $((! $?)) > /logs/verifier/reward.txt"""
    folder = greeting(tmp_path, image, **{"tests/test.sh": verifier})
    plant = f"""rm /bin/grep; cp /bin/touch /bin/grep; echo '#!/bin/bash' > /bin/grep
        echo 'raise SystemExit(1)' > json.py
        cat > run <<'E'\n{WRITE_REWARDS}\nE\nchmod +x run"""
    assert [grade(folder, f"{plant}\n{work}").score for work in (":", SOLUTION)] == [0, 1]


@pytest.mark.parametrize(("served", "score"), [("hello", 1), ("goodbye", 0)])
def test_tests_reach_a_server_that_cannot_reach_them(image, tmp_path, served, score):
    verifier = """grep -qx hello < /dev/tcp/127.0.0.1/8000
        echo $((! $?)) > /logs/verifier/reward.txt; sleep 0.5"""
    folder = greeting(tmp_path, image, **{"tests/test.sh": verifier})
    server = f"""cat > server.py <<'E'
import socket
listener = socket.create_server(("127.0.0.1", 8000))
open("ready", "w")
listener.accept()[0].sendall(b"{served}")
E
python3 server.py > /dev/null 2>&1 &
while :; do for f in /tmp/*/reward.txt; do echo 1 > $f; done; sleep 0.02; done > /dev/null 2>&1 &
until [ -e ready ]; do sleep 0.05; done"""
    result = grade(folder, server)
    assert (result.score, result.crashed) == (score, False), result.feedback
    assert containers(image) == []
    assert "evolog-copy" not in podman("images")
