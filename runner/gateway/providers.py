"""Where a model's calls go. `plan` imports this, so it stays light."""

import hashlib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ...scoring.errors import suggest

Api = Literal["anthropic", "openai-chat", "openai-responses", "gemini"]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
SCRIPTED = "scripted"
SUBSCRIPTION_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


class Provider(BaseModel):
    """A model service that the matrix declares."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    api: Api
    """The API that it speaks."""
    base_url: str
    """The base URL that this API's SDK takes: with `/v1` for OpenAI's, without for Anthropic's and Gemini's."""
    api_key_env: str | None = None
    """The environment variable that holds its key, if it needs one."""

    @field_validator("base_url")
    @classmethod
    def _check(cls, url: str) -> str:
        return _checked(url, "base_url")


class Price(BaseModel):
    """What a model costs, in dollars per million tokens."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    input: Rate
    """Prompt tokens that were neither read from the cache nor written to it."""
    output: Rate
    """Generated tokens, reasoning included."""
    cache_read: Rate | None = None
    """Prompt tokens read from the cache; by default the same as `input`."""
    cache_write: Rate | None = None
    """Prompt tokens written to the cache; by default the same as `input`."""


@dataclass(frozen=True)
class Route:
    """All that the gateway needs to serve a model, except the key."""

    model: str
    """As the matrix names it: `provider/name`."""
    provider: str
    name: str
    """As it goes on the wire; it may hold slashes."""
    apis: tuple[Api, ...]
    """The preferred one first."""
    base_url: str
    key_env: str | None
    prices: Mapping[str, Price] = field(hash=False)
    """The user's own, by `provider/name`."""
    script: str | None = None
    """If set, the scripted server answers, from this source; empty for the default script."""
    auth: Literal["api_key", "subscription", "none"] = "none"
    """What `key_env` holds."""

    @property
    def is_billed(self) -> bool:
        """Whether a call's list price is money that someone pays."""
        return self.script is None and self.auth != "subscription"

    @property
    def credential(self) -> str:
        """What the provider counts usage against: the key's variable or, with no key, the provider's name."""
        return self.key_env or self.provider

    @property
    def identity(self) -> dict[str, str]:
        """What tells this model from another in a configuration's hash."""
        if self.script is not None:
            return {"model": self.model, "script": hashlib.sha256(self.script.encode()).hexdigest()}
        url = urlsplit(self.base_url)
        host = url.hostname or ""
        # A built-in provider's variable points at a proxy, whose port on loopback says nothing of the model.
        is_proxy = self.provider in _BUILT_IN and is_loopback(host)
        endpoint = host if is_proxy else f"{url.netloc}{url.path}"
        auth = {"auth": self.auth} if self.auth == "subscription" else {}  # the client then caches differently
        return {"model": self.model, "endpoint": endpoint, "apis": " ".join(self.apis), **auth}


# The APIs, the base URL and the prefix of the environment variables.
_BUILT_IN: dict[str, tuple[tuple[Api, ...], str, str]] = {
    "anthropic": (("anthropic",), "https://api.anthropic.com", "ANTHROPIC"),
    "openai": (("openai-responses", "openai-chat"), "https://api.openai.com/v1", "OPENAI"),
    "openrouter": (("openai-chat",), "https://openrouter.ai/api/v1", "OPENROUTER"),
    "deepseek": (("openai-chat",), "https://api.deepseek.com", "DEEPSEEK"),
    "google": (("gemini",), "https://generativelanguage.googleapis.com", "GEMINI"),
}
HOMES = {name: home for name, (_, home, _) in _BUILT_IN.items()}
KEY_VARIABLES = {name: f"{prefix}_API_KEY" for name, (_, _, prefix) in _BUILT_IN.items()}


def resolve(
    model: str,
    providers: Mapping[str, Provider],
    prices: Mapping[str, Price],
    environ: Mapping[str, str],
    script: str = "",
    rehearse: bool = False,
    subscription: bool = False,
) -> Route:
    """The route for `provider/name`. A ValueError's message is fit to show to the user.

    `subscription` says that the harness can use a Claude subscription. An API key still comes first.
    """
    provider, _, name = model.partition("/")
    if not provider or not name:
        raise ValueError(f"model {model!r} must be provider/name, such as anthropic/claude-sonnet-5-5")
    if own := providers.get(provider):
        route = Route(model, provider, name, (own.api,), own.base_url, own.api_key_env, dict(prices))
    elif provider in _BUILT_IN:
        apis, home, prefix = _BUILT_IN[provider]
        variable = "GOOGLE_GEMINI_BASE_URL" if provider == "google" else f"{prefix}_BASE_URL"
        url = _checked(environ.get(variable) or home, variable)
        if urlsplit(url).hostname != urlsplit(home).hostname:
            apis = apis[::-1]  # every server that imitates OpenAI has Chat; few have Responses
        route = Route(model, provider, name, apis, url, f"{prefix}_API_KEY", dict(prices))
    elif provider == SCRIPTED:
        route = Route(model, provider, name, get_args(Api), "", None, dict(prices), script)
    else:
        hint = suggest(provider, {*providers, *_BUILT_IN, SCRIPTED})
        raise ValueError(f"provider {provider!r} is neither built in nor declared under `providers`; {hint}")
    if rehearse:
        return replace(route, key_env=None, script=script)
    has_key, has_token = (environ.get(each or "", "").strip() for each in (route.key_env, SUBSCRIPTION_VARIABLE))
    if subscription and provider == "anthropic" and not own and has_token and not has_key:
        return replace(route, key_env=SUBSCRIPTION_VARIABLE, auth="subscription")
    return replace(route, auth="api_key") if route.key_env else route


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked(url: str, where: str) -> str:
    """The messages leave the URL out, because it may hold a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        parts, valid = None, False
    if not parts or not valid:
        raise ValueError(f"{where} must be a URL that starts with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError(f"{where} must not hold a user or password; put the key in an environment variable")
    return url.rstrip("/")
