"""What a reply cost: by the model's own `price`, or else by the table of genai-prices."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from kernel_app.models.request import Model, ModelReply, Price

Tariff: TypeAlias = Callable[[ModelReply], float]

_SOLD_ONLY = re.compile(r"gpt-\d|o\d|claude-|gemini-|grok-|deepseek-(?:chat|reasoner)")
"""Models that cost the same behind any gateway. An open one on a server of one's own has no list price."""


_listed: dict[tuple[str, str | None], Tariff | None] = {}


async def tariff_of(model: Model) -> Tariff | None:
    if model.price:
        return partial(_by_price, model.price)
    if (key := _to_look_up(model)) and key not in _listed:
        _listed[key] = await asyncio.to_thread(_from_table, *key)
    return _listed[key] if key else None


def prefetch(model: Model) -> None:
    """Reading the table takes half a second, which is best spent while the model writes its first reply."""
    if not model.price and (key := _to_look_up(model)) and key not in _listed:
        asyncio.get_running_loop().run_in_executor(None, _from_table, *key)


def _to_look_up(model: Model) -> tuple[str, str | None] | None:
    name, url = model.ai_model_id, model.service_url()
    return (name, url) if _SOLD_ONLY.match(name) or (url or "").startswith("https:") else None


def _by_price(price: Price, usage: ModelReply) -> float:
    cached = usage.cached_tokens * (price.input if price.cached is None else price.cached)
    return (
        (usage.input_tokens - usage.cached_tokens) * price.input + cached + usage.output_tokens * price.output
    ) / 1e6


def _from_table(name: str, url: str | None) -> Tariff | None:
    import genai_prices

    for address in [url] * bool(url) + [None] * bool(_SOLD_ONLY.match(name)):
        with suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_api_url=address)
            break
    else:
        return None

    def cost(usage: ModelReply) -> float:
        cached = min(usage.cached_tokens, usage.input_tokens)
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cached),
            output_tokens=usage.output_tokens,
        )
        return float(found.model.calc_price(counts, found.provider).total_price)

    return cost
