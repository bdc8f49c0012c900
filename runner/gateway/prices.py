"""What a request cost, and the most that it can cost. The user's prices come before the catalogue's."""

import asyncio
import difflib
from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from .providers import SCRIPTED, Price, Route
from .usage import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider


def has_price(route: Route) -> bool:
    """This may load the catalogue, which blocks for a second."""
    return route.model in route.prices or _listed(route, route.name) is not None


def priced_like(route: Route) -> list[str]:
    """The listed model whose name is nearly the route's, if there is one."""
    providers = _catalogue()[0].providers if route.provider != SCRIPTED else ()
    names = [model.id for each in providers if each.id == route.provider for model in each.models]
    return difflib.get_close_matches(route.name, names, n=1, cutoff=0.85)


def context_window(route: Route, name: str = "") -> int | None:
    """This may load the catalogue, which blocks for a second."""
    listed = _listed(route, name or route.name)
    return listed[1].context_window if listed else None


async def load(route: Route) -> None:
    """Load the catalogue off the event loop, if this route can need it."""
    if route.provider != SCRIPTED and not _catalogue.cache_info().currsize:
        await asyncio.to_thread(_catalogue)


def cost(route: Route, names: Sequence[str], passes: Sequence[Usage], at: datetime) -> tuple[float | None, str | None]:
    """Dollars and the source of the price, or two Nones. The first of `names` that has a price counts."""
    total, sources = 0.0, set[str]()
    for usage in passes:
        candidates = [usage.model] if usage.model and usage.model not in names else [usage.model, *names]
        if own := next(filter(None, (_own(route, name) for name in candidates)), None):
            usd, source = _own_cost(own, usage), "matrix"
        elif listed := next(filter(None, (_listed(route, name) for name in candidates)), None):
            usd, source = _listed_cost(*listed, usage, at), _catalogue()[1]
        else:
            return None, None
        if usd is None:
            return None, None
        total += usd
        sources.add(source)
    return total, ", ".join(sorted(sources))


def ceiling(route: Route, name: str, prompt: int, output: int, fast: bool, at: datetime) -> float | None:
    """What so many tokens cost at the dearest rates that can apply to them."""
    if own := _own(route, name):
        return (prompt * max(own.input, own.cache_read or 0, own.cache_write or 0) + output * own.output) / 1e6
    if not (listed := _listed(route, name)):
        return None
    model, into, out, fee = listed[1], 0.0, 0.0, 0.0
    # An account can have a dearer tier as its default. Fast mode has to be asked for.
    variants = [each.when for each in model.price_variants or () if fast or "speed" not in each.when]
    for terms in [{}, *variants]:
        for key, price in vars(model.get_prices(at, terms)).items():
            if price is None:
                continue
            if key == "requests_kcount":
                fee = max(fee, _rate(price, prompt) / 1e3)
            elif key.endswith("_mtok") and "output" in key:
                out = max(out, _rate(price, prompt))
            elif key.endswith("_mtok"):
                into = max(into, _rate(price, prompt))
    return (prompt * into + output * out) / 1e6 + fee


def _rate(price: Any, prompt: int) -> float:
    tiers = [tier.price for tier in getattr(price, "tiers", ()) if prompt > tier.start]
    return float(max([getattr(price, "base", price), *tiers]))


def _own(route: Route, name: str) -> Price | None:
    return route.prices.get(f"{route.provider}/{name}")


def _own_cost(price: Price, usage: Usage) -> float | None:
    if usage.web_searches:
        return None
    return (
        usage.input_tokens * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6


def _listed_cost(provider: "Provider", model: "ModelInfo", usage: Usage, at: datetime) -> float | None:
    from genai_prices import Usage as Counts

    # The library would quietly charge the standard rate for a tier, and nothing for a search, that it lacks.
    known = {term for variant in model.price_variants or () for term in variant.when.items()}
    if not known.issuperset(usage.terms.items()):
        return None
    if usage.web_searches and model.get_prices(at).web_searches_kcount is None:
        return None
    counts = Counts(
        input_tokens=usage.prompt_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_5m_tokens=usage.cache_write_tokens - usage.cache_write_1h_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_tokens=usage.output_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        web_searches=usage.web_searches,
    )
    try:
        priced = model.calc_price(counts, provider, genai_request_timestamp=at, price_context=usage.terms)
    except ValueError:
        return None
    return float(priced.total_price)


def _listed(route: Route, name: str) -> "tuple[Provider, ModelInfo] | None":
    return _look_up(route.provider, route.base_url, name) if name and route.provider != SCRIPTED else None


@lru_cache(1024)
def _look_up(provider: str, url: str, name: str) -> "tuple[Provider, ModelInfo] | None":
    """By the provider's exact name or its URL. The library's looser match would price `my-openai-clone`."""
    catalogue = _catalogue()[0]
    exact = any(each.id == provider for each in catalogue.providers)
    try:
        return catalogue.find_provider_model(name, None, provider if exact else None, url)
    except LookupError:
        return None


@cache
def _catalogue() -> "tuple[DataSnapshot, str]":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot(), f"genai-prices {version('genai-prices')}"
