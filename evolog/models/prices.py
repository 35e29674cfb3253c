"""What a model's tokens cost. Unknown is None, never zero."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

from evolog.canonical import canonical_json
from evolog.events.effects import Usage
from evolog.events.settings import Price
from evolog.models.chat import Request

_MESSAGE_OVERHEAD_TOKENS = 64


def listed_price(model: str, url: str) -> Price | None:
    """The price in genai-prices at today's dearest hour, and for prompts of ordinary length."""
    import genai_prices

    one_token, today = genai_prices.Usage(input_tokens=1), datetime.now(UTC)
    # A proxy or a private server is priced as the model's maker would charge.
    for provider_url in (url if urlsplit(url).scheme == "https" else None, None):
        try:
            listed = genai_prices.calc_price(one_token, model, provider_api_url=provider_url).model
        except LookupError:
            continue
        hourly = (_price(listed.get_prices(today.replace(hour=hour))) for hour in range(24))
        if dearest := max(filter(None, hourly), key=lambda price: price.output, default=None):
            return dearest
    return None


def cost_usd(usage: Usage, price: Price) -> float:
    cached = usage.cached_tokens or 0
    cached_rate = price.input if price.cached_input is None else price.cached_input
    fresh = usage.input_tokens - cached
    total = fresh * price.input + cached * cached_rate + usage.output_tokens * price.output
    return round(total / 1e6, 12)


def worst_case_usd(request: Request, max_tokens: int, price: Price) -> float:
    """No tokenizer makes more tokens than there are bytes."""
    size = len(canonical_json([request.messages, request.options()]))
    usage = Usage(input_tokens=size + _MESSAGE_OVERHEAD_TOKENS, output_tokens=max_tokens)
    return cost_usd(usage, price)


def _price(rates: object) -> Price | None:
    def first_tier(name: str) -> float | None:
        rate = getattr(rates, name, None)
        return None if rate is None else float(getattr(rate, "base", rate))

    prompt, reply, cached = map(first_tier, ("input_mtok", "output_mtok", "cache_read_mtok"))
    if prompt is None or reply is None:
        return None
    return Price(input=prompt, output=reply, cached_input=cached)
