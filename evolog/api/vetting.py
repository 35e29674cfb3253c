"""What a bundle may decide for whoever runs it, who may not be the one who made it.

A setting that could send data elsewhere, load files or run up a bill is refused, unless the user
gives that setting themselves.
"""

from evolog.api.options import Options, flag
from evolog.errors import BadInput
from evolog.events.candidates import Bundle
from evolog.events.tasks import Suite
from evolog.models.local import LOCAL_PREFIX, is_downloaded
from evolog.tasks.graders import make_grader
from evolog.text import clip

MOST_CALLS = 256
MOST_TOKENS = 262_144

# Others can have a proxy call another host with its key, or have a server run a template.
_PLAIN_OPTIONS = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "response_format"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "verbosity"}
    | {"reasoning", "reasoning_effort", "thinking", "chat_template_kwargs"}
)


def bundle_settings(bundle: Bundle, given: Options) -> dict[str, object]:
    """The settings that a bundle was chosen under."""
    model, rules = bundle.model, bundle.rules

    def refuse(setting: str, what: str) -> None:
        if given.get(setting) is None:
            raise BadInput(
                f"The bundle asks for {clip(what, 200)}, which only you can choose. "
                f"Give {flag(setting)}, to accept that or to replace it."
            )

    if unusual := sorted(set(model.options) - _PLAIN_OPTIONS):
        refuse("model_options", f"the request options {', '.join(unusual)}")
    if model.max_tokens > MOST_TOKENS:
        refuse("max_tokens", f"replies of {model.max_tokens:,} tokens")
    if rules.task_calls > MOST_CALLS:
        refuse("task_calls", f"{rules.task_calls:,} calls a question")
    embedded = model.name.startswith(LOCAL_PREFIX) and given.get("model") is None
    if embedded and not is_downloaded(model.name):
        refuse("model", f"{model.name} to be loaded into this process")
    return {
        "model": model.name,
        "max_tokens": model.max_tokens,
        "model_options": model.options,
        "task_calls": rules.task_calls,
        "episode_budget_usd": rules.budget_usd,
        "run_code": rules.run_code,
        "outer_context": rules.outer_context,
    }


def deployed_suite(bundle: Bundle) -> Suite:
    """Only a script can be tried. A judge's calls, say, would pass the cap on calls."""
    scripts = make_grader(bundle.suite.grader).language is not None
    return bundle.suite.model_copy(update={"problems": bundle.suite.problems and scripts})
