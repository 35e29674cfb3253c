"""One small call to each model before the real work, recorded like any other.

It shows that the model can speak under its token cap. Whatever the endpoint refuses on the way
teaches the client which token-cap field and JSON mode to use.
"""

from evolog.engine.effects import RecordedEffects
from evolog.events.settings import Role
from evolog.models.chat import Request, conversation
from evolog.models.formats import fields_instruction, fields_schema
from evolog.runtime.calls import Caller

# A prompt with nothing to work out would pass under any token cap.
_QUESTION = (
    "A shelf holds 7 boxes of 12 pens, and 19 pens are sold. How many remain? Think step by step."
)
_FIELDS = {"reasoning": "", "answer": ""}
PLAIN = Request(conversation(_QUESTION))
_AS_JSON = Request(
    conversation(_QUESTION, fields_instruction(_FIELDS)), schema=fields_schema(_FIELDS)
)


async def preflight(effects: RecordedEffects, role: Role) -> None:
    """Roles that share a model share this call. Raises `Paused` if the model says nothing."""
    caller = Caller(role, "preflight")
    key = f"c:preflight:{effects.fingerprint(role, _AS_JSON)}.0"
    if not (await effects.call(key, _AS_JSON, caller)).has_words:
        await effects.insist("preflight", PLAIN, caller)  # A search can do without JSON mode.
