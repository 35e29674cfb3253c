"""Which endpoint, key and price each role uses. A key goes only to the endpoint it is for."""

import os
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from dotenv import dotenv_values

from evolog.errors import BadInput
from evolog.events.settings import Conditions, ModelSettings, Price, Role
from evolog.models.chat import SHORTEST_REAL_KEY, Model
from evolog.models.local import LOCAL_PREFIX, LocalModel, require_local_extra
from evolog.models.prices import listed_price

OPENAI_URL = "https://api.openai.com/v1"
_KEY_NAMES = (
    "OPENAI_API_KEY",
    "OPENAI_CUSTOM_HEADERS",
    "AZURE_OPENAI_API_KEY",
    "PROPOSER_API_KEY",
    "JUDGE_API_KEY",
)


@dataclass(frozen=True)
class Access:
    """How to reach one role's model."""

    model: ModelSettings
    url: str | None
    """None for an embedded model."""
    key: str | None = field(default=None, repr=False)
    main: bool = False
    """Whether it is at the host that the OPENAI_ variables are for."""

    def check(self) -> None:
        """Refuse what is sure to fail, before a run's folder is made."""
        if self.url is None:
            require_local_extra()
        elif self.url == OPENAI_URL and not self.key:
            raise BadInput(
                f"There is no key for {self.model.name}. Set OPENAI_API_KEY in the environment or "
                "in .env, give another endpoint with --base-url, or try `evolog demo`."
            )
        elif self.key and not (self.key.isascii() and self.key.isprintable()):
            raise BadInput("The key holds a character that no key has. Copy it again.")

    def listed_price(self) -> Price | None:
        return listed_price(self.model.name, self.url) if self.url else Price(input=0, output=0)

    def connect(self, timeout_s: float) -> Model:
        if self.url is None:
            return LocalModel(self.model)
        from evolog.models.endpoint import Endpoint  # Importing openai takes half a second.

        return Endpoint(self.model, self.url, self.key, timeout_s, main=self.main)


def setting(name: str) -> str | None:
    """A variable from the environment, or else from `.env` in the working folder."""
    try:
        value = os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name)
    except (OSError, UnicodeError) as error:
        raise BadInput(f".env cannot be read: {error}. Save it as UTF-8 text.") from None
    return (value or "").strip() or None


def keyless_environment() -> dict[str, str]:
    """The environment without the keys of a run, under their own names or within any other."""
    keys = [key for key in map(setting, _KEY_NAMES) if key and len(key) >= SHORTEST_REAL_KEY]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _KEY_NAMES and not any(key in value for key in keys)
    }


def find_access(
    role: Role, model: ModelSettings, conditions: Conditions, fallback_url: str | None = None
) -> Access:
    if model.name.startswith(LOCAL_PREFIX):
        return Access(model, None)
    shared_url = conditions.base_url or setting("OPENAI_BASE_URL") or fallback_url or OPENAI_URL
    own_url = {"proposer": conditions.proposer_base_url, "judge": conditions.judge_base_url}
    url = checked_url(own_url.get(role) or shared_url)
    key = setting(f"{role.upper()}_API_KEY") if role != "solver" else None
    if (urlsplit(url).hostname or "").endswith(".azure.com") or "/openai/deployments/" in url:
        key = key or setting("AZURE_OPENAI_API_KEY")
    if main := urlsplit(url)[:2] == urlsplit(shared_url)[:2]:
        key = key or setting("OPENAI_API_KEY")
    return Access(model, url, key, main)


def checked_url(url: str) -> str:
    """The base URL, which is safe to record because it holds no credentials."""
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise BadInput("A base URL starts with http:// or https://, as in http://localhost:8000/v1")
    if parts.username or any(name != "api-version" for name, _ in parse_qsl(parts.query)):
        raise BadInput(
            "A base URL is recorded in the log, so it cannot hold a user name or a query other "
            "than api-version. Put the key in OPENAI_API_KEY."
        )
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions")).geturl()
