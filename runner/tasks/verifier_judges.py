"""Judges inside a task's tests. Where the verifier asks for a provider's key, it gets a token for the gateway."""

import os
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from ..gateway.providers import HOMES, KEY_VARIABLES, Route, resolve
from ..matrices.settings import Settings
from .task import Task
from .variables import Variables, fill, references

PROVIDERS = {variable: name for name, variable in KEY_VARIABLES.items()} | {"GOOGLE_API_KEY": "google"}
URL_VARIABLES = {
    "anthropic": {"ANTHROPIC_BASE_URL": "", "ANTHROPIC_API_BASE": ""},
    "google": {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"},
    **{
        name: {f"{name.upper()}_BASE_URL": "/v1", f"{name.upper()}_API_BASE": "/v1"}
        for name in ("openai", "openrouter", "deepseek")
    },
}
"""What the providers' SDKs and LiteLLM read, each with the path that they expect."""


def providers_by_key(settings: Settings) -> dict[str, str]:
    return PROVIDERS | {own.api_key_env: name for name, own in settings.providers.items() if own.api_key_env}


def verifier_env(step: Task, settings: Settings) -> dict[str, str]:
    """As templates. A separate verifier's own variables are among them, since they may ask for a key too."""
    own = step.file.verifier.environment
    return (own.env if own and step.verifier_environment else {}) | step.file.verifier.env | settings.grader.env


def judges_of(task: Task, settings: Settings, pins: dict[str, str], rehearse: bool) -> dict[str, Route]:
    """For each key that is asked for, its route. One with a default counts once it has been seen to be set."""
    judges = {}
    for name, has_default in references(each for step in task.stages for each in verifier_env(step, settings).values()):
        if provider := providers_by_key(settings).get(name):
            route = resolve(f"{provider}/judge", settings.providers, settings.prices, os.environ, rehearse=rehearse)
            if os.environ.get(route.key_env or ""):
                pins[f"judge {provider}"] = "set"
            if not has_default or f"judge {provider}" in pins:
                judges[name] = route
    return judges


def redirected(
    env: Mapping[str, str], variables: Variables, judges: Mapping[str, Route], tokens: Mapping[str, str], url: str
) -> dict[str, str]:
    """The variables, with tokens for keys and the gateway for their providers' addresses."""
    filled, urls = fill(env, {**variables.values, **tokens}), {}
    for key, route in judges.items():
        own = {name: url + path for name, path in url_variables(route).items()}
        for name in (name for name in filled if filled[name] == tokens[key] and name in PROVIDERS):
            own |= {variable: url + path for variable, path in URL_VARIABLES[PROVIDERS[name]].items()}
        homes = [
            name for name, text in filled.items() if text.startswith("http") and urlsplit(text).netloc == _home(route)
        ]
        urls |= own | dict.fromkeys(homes, url + "/v1" * route.apis[0].startswith("openai"))
    return fill(env, {**variables.values, **tokens, **urls}) | urls if judges else filled


def url_variables(route: Route) -> dict[str, str]:
    like = {"anthropic": "anthropic", "gemini": "google"}.get(route.apis[0], "openai")
    return URL_VARIABLES.get(route.provider) or URL_VARIABLES[like]


def bypasses(task: Task, settings: Settings, judges: Mapping[str, Route]) -> Iterator[str]:
    """Tests that would take a token straight to the provider, and score its refusal as the worker's failure."""
    folders = {folder for step in task.stages for folder in (step.tests, step.step_tests) if folder and judges}
    texts = {folder.path / name: text for folder in folders for name, text in folder.starts().items()}
    for route in judges.values():
        settable = [
            name for step in task.stages for name, text in verifier_env(step, settings).items() if _home(route) in text
        ]
        names = [*url_variables(route), *settable]
        if not any(name.encode() in text for name in names for text in texts.values()):
            for path in (path for path, text in texts.items() if f"://{_home(route)}".encode() in text):
                if path.suffix not in (".md", ".txt"):
                    yield f"{path} calls {_home(route)} itself, past the gateway; have it read {names[0]}"


def _home(route: Route) -> str:
    return urlsplit(HOMES.get(route.provider, route.base_url)).netloc
