"""Choosing the endpoint and its key as a pair, so that no key goes to another's host."""

from __future__ import annotations

from attrs import field, frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings
from soma_bench._providers import hosts
from soma_bench._wires import APIS
from soma_bench._wires.api import Api

_OUR_URL = "LLM_BASE_URL"
_OUR_KEY = "LLM_API_KEY"
_AZURES_KEY_HEADER = "api-key"
_PROVIDERS = tuple(each for name in options.API_KEY.env for each in hosts.with_key_variable(name))

KEY_HEADERS = frozenset(
    {_AZURES_KEY_HEADER, *(name for api in APIS.values() for name in api.key_headers(""))}
)
"""Every header in which a client may send its key."""


@frozen
class Credentials:
    """An endpoint and the key that may be sent to it."""

    url: str
    url_origin: str | None
    """The flag or variable; None for a provider's usual address."""
    key: str | None = field(repr=False)
    key_origin: str | None


def credentials(settings: Settings) -> Credentials:
    """The pair that the settings give. Raises `UsageError` if the two may not belong together."""
    url, url_origin = settings[options.BASE_URL], settings.origin(options.BASE_URL)
    key, key_origin = settings[options.API_KEY], settings.origin(options.API_KEY)
    if settings[options.KEYLESS]:
        # The key is not sent, but its variable still tells whose endpoint is meant.
        for provider in hosts.with_key_variable(key_origin):
            url = url or provider.default_url
        return Credentials(_required(url), url_origin, None, key_origin)
    if key is None:
        raise UsageError(
            "No API key is set. Set LLM_API_KEY (or OPENAI_API_KEY or OPENROUTER_API_KEY) in the "
            "environment or in ./.env, or give --keyless if the endpoint needs none."
        )
    url_is_ours = url_origin in (options.BASE_URL.flag, _OUR_URL)
    if key_origin in (options.API_KEY.flag, _OUR_KEY):
        if url and not url_is_ours:
            raise _mixed(key_origin, url_origin)
        return Credentials(_required(url), url_origin, key, key_origin)
    # Only a provider's own variable has a key.
    found = _key_for(url, url_origin, settings) if url and url_is_ours else _providers_own(settings)
    if found is None:
        raise _mixed(key_origin, url_origin)
    return found


def key_headers(
    provider: hosts.Provider, api: Api, key: str, api_version: str | None
) -> dict[str, str]:
    """The headers in which this endpoint may look for its key."""
    headers = {}
    if provider.takes_bearer:
        headers["authorization"] = f"Bearer {key}"
    if api_version:  # only Azure has versions, and it may stand behind any address
        headers[_AZURES_KEY_HEADER] = key
    return headers | api.key_headers(key)


def _providers_own(settings: Settings) -> Credentials | None:
    """With none of our own variables set. The provider whose variable names the model is first."""
    model_origin = settings.origin(options.MODEL)
    providers = sorted(_PROVIDERS, key=lambda each: f"{each.variables}_MODEL" != model_origin)
    urls = {each.url_variable: _value(settings, each.url_variable) for each in providers}
    for origin, url in urls.items():
        if url and (found := _key_for(url, origin, settings)):
            return found
    if any(urls.values()):
        return None
    chosen = next(each for each in providers if _value(settings, each.key_variable))
    key = _value(settings, chosen.key_variable)
    return Credentials(_required(chosen.default_url), None, key, chosen.key_variable)


def _key_for(url: str, origin: str | None, settings: Settings) -> Credentials | None:
    """The key of the provider that lives at this address, else of one whose variable names it."""
    at_home = [each for each in _PROVIDERS if each.is_at(url)]
    address = url.rstrip("/")
    named = [each for each in _PROVIDERS if _value(settings, each.url_variable) == address]
    for provider in (*at_home, *named):
        if key := _value(settings, provider.key_variable):
            if provider not in at_home:
                _refuse_half_replaced_pair(provider, settings)
            return Credentials(url, origin, key, provider.key_variable)
    return None


def _refuse_half_replaced_pair(provider: hosts.Provider, settings: Settings) -> None:
    """A shell exports these variables for other tools, and so may replace one of `.env`'s two."""
    pair = (provider.url_variable, provider.key_variable)
    if not all(settings.dotenv.get(name, "").strip() for name in pair):
        return
    replaced = [name for name in pair if settings.environment.get(name) != settings.dotenv[name]]
    if len(replaced) == 1:
        raise UsageError(
            f"./.env sets {' and '.join(pair)}, but the environment replaces only {replaced[0]}, "
            "so a key would go to another's host. Unset it, or set both."
        )


def _value(settings: Settings, variable: str) -> str:
    value = settings.environment.get(variable, "").strip()
    return value.rstrip("/") if variable.endswith("_URL") else value


def _required(url: str | None) -> str:
    if url is None:
        raise UsageError("No endpoint is set. Give --base-url, or set LLM_BASE_URL.")
    return url


def _mixed(key_origin: str | None, url_origin: str | None) -> UsageError:
    return UsageError(
        f"The key is from {key_origin} and the endpoint from {url_origin}, so the key may be "
        f"another host's, and it was not sent. Set {_OUR_URL} and {_OUR_KEY} to one provider's, or "
        "give --keyless if the endpoint needs no key."
    )
