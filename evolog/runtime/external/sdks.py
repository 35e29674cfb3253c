"""The SDKs: where each one's interpreter is, and all that its process finds around it."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from evolog.errors import BadInput


class Sdk(NamedTuple):
    name: str
    title: str
    requirement: str
    """The release that its script was written for."""
    needs: str
    """Of a task's image."""

    @property
    def variable(self) -> str:
        return f"EVOLOG_{self.name.upper()}_PYTHON"

    @property
    def advice(self) -> str:
        folder = f".venv-{self.name}"
        return (
            f"Make its environment with `python3.12 -m venv {folder} && {folder}/bin/pip install "
            f"{self.requirement}`, and name {folder}/bin/python in --base-solver-python or "
            f"{self.variable}."
        )

    def needs_containers(self) -> BadInput:
        return BadInput(
            f"{self.title} runs commands that a model writes, so it works only in the container "
            "of a Harbor task. Search or evaluate on such tasks, or leave --base-solver out."
        )

    def find_python(self, given: str | os.PathLike[str] | None, earlier: str | None) -> str:
        if not (named := given or os.environ.get(self.variable) or earlier):
            raise BadInput(f"{self.title} runs under a Python of its own. {self.advice}")
        if not (found := shutil.which(os.path.expanduser(named))):  # noqa: PTH111
            raise BadInput(f"There is no interpreter {named}. {self.advice}")
        return str(Path(found).absolute())  # Following its link would leave the environment.


SDKS = {
    "openhands": Sdk("openhands", "OpenHands", "openhands-sdk==1.58.2", "bash"),
    "terminus2": Sdk("terminus2", "Terminus 2", "harbor==0.26.0", "tmux and a UTF-8 locale"),
}

# Without these LiteLLM downloads its tables, and reads any `.env` above its own folder.
_QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "HARBOR_TELEMETRY": "0",
    "HF_HUB_OFFLINE": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENHANDS_SUPPRESS_BANNER": "1",
}


def scrubbed_environment(home: str) -> dict[str, str]:
    """Of the user's variables it has only what an interpreter may need in order to start."""
    return {
        **{name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
        **dict.fromkeys(("HOME", "TMPDIR"), home),
        **_QUIET,
        "ALLOW_SHORT_CONTEXT_WINDOWS": "true",
        "PATH": os.defpath,
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTHONUTF8": "1",
    }
