"""How the endpoints that we know by their address differ from the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from attrs import frozen

from soma_bench._model.work import Wire
from soma_bench._wires.api import Body, Json


@frozen(kw_only=True)
class Provider:
    """The defaults describe an endpoint that we know nothing about."""

    name: str = ""
    domains: tuple[str, ...] = ()
    variables: str | None = None
    """How the names of its variables begin, as in `OPENAI_API_KEY`."""
    default_url: str | None = None
    """Used if the key came from `key_variable` and no endpoint is set."""
    takes_bearer: bool = True
    """On every API, beside that API's own header for the key."""
    usual_wire: Wire = "chat"
    """The API for a call of our own."""
    routes: bool = False
    """It passes each call to one of several hosts, and names it in the reply."""
    reports_cost: bool = False
    """Its replies say what they cost, so a budget needs no price."""
    failed_replies_are_free: bool = False
    nests_effort: bool = False
    """Chat Completions takes `reasoning.effort` in place of `reasoning_effort`."""
    places_claudes_marks: bool = False
    """One `cache_control` for the whole request is enough."""
    quota_means_credit: bool = False
    """Elsewhere `insufficient_quota` may mean this minute's tokens."""
    lacks_jev: bool = False
    """It is known not to serve the decision model that miners may ask."""
    is_openai: bool = False
    """It passes requests to OpenAI's models as they are, so their limits apply."""

    @property
    def key_variable(self) -> str:
        """The variable with its key."""
        return f"{self.variables}_API_KEY"

    @property
    def url_variable(self) -> str:
        """The variable with its endpoint."""
        return f"{self.variables}_BASE_URL"

    def is_at(self, url: str) -> bool:
        """Whether the URL's host is one of its domains, or below one."""
        try:
            host = urlsplit(url).hostname or ""
        except ValueError:
            return False
        return any(host == domain or host.endswith(f".{domain}") for domain in self.domains)


OPENROUTER = Provider(
    name="OpenRouter",
    domains=("openrouter.ai",),
    variables="OPENROUTER",
    default_url="https://openrouter.ai/api/v1",
    routes=True,
    reports_cost=True,
    failed_replies_are_free=True,
    nests_effort=True,
    places_claudes_marks=True,
)
KNOWN = (
    OPENROUTER,
    Provider(
        name="OpenAI",
        domains=("api.openai.com",),
        variables="OPENAI",
        default_url="https://api.openai.com/v1",
        quota_means_credit=True,
        lacks_jev=True,
        is_openai=True,
    ),
    Provider(name="Azure", domains=("openai.azure.com",), lacks_jev=True, is_openai=True),
    Provider(
        name="Anthropic",
        domains=("api.anthropic.com",),
        takes_bearer=False,
        usual_wire="anthropic",
        lacks_jev=True,
    ),
)

SESSION_HEADER = "x-session-id"
"""Routers keep a session on one host. Without it they go by messages that a miner may edit."""
UNWANTED_HEADERS = ("x-openrouter-cache",)
"""OpenRouter's response cache would replay answers at no cost, and spoil repetitions."""
OTHER_MODEL_FIELDS = ("models", "fallbacks")
"""How OpenRouter and Anthropic are told to fall back on other models."""
PUBLIC_HEADERS = re.compile(
    r"accept.*|content-type|user-agent|(http-)?referer|x-(openrouter-)?title|x-run-id"
    r"|anthropic-(beta|version)",
    re.IGNORECASE,
)
"""The value of any other header that the user adds is taken for a secret."""

_GENERATION_HEADER = "x-generation-id"
_OPENROUTERS_OWN = ("openrouter/auto", "openrouter/free", "openrouter/bodybuilder")


def with_key_variable(name: str | None) -> list[Provider]:
    """The providers that keep their key in this variable."""
    return [each for each in KNOWN if each.variables and each.key_variable == name]


def provider_at(base_url: str, key_variable: str | None) -> Provider:
    """OpenRouter is also known by its key, and inside the URL of a gateway in front of it."""
    if key_variable == OPENROUTER.key_variable or "openrouter.ai" in base_url:
        return OPENROUTER
    return next((each for each in KNOWN if each.is_at(base_url)), Provider())


def model_id(provider: Provider, model: str) -> str:
    """The model as this provider spells it."""
    if provider is not OPENROUTER or model in _OPENROUTERS_OWN:
        return model
    model = model.removeprefix("openrouter/")
    if "/" not in model and model.startswith(("gpt-", "o1", "o3", "o4")):
        return f"openai/{model}"
    return model


def host_named_in(reply: Body) -> str | None:
    """The host that served a call, if a router says."""
    host = reply.get("provider")
    return host if host and isinstance(host, str) else None


def facts_of(reply: Body, headers: Mapping[str, str]) -> Json:
    """What the provider says of a call, by which a user can look it up there."""
    facts = {name: reply[name] for name in ("id", "model", "provider") if reply.get(name)}
    if generation := headers.get(_GENERATION_HEADER):
        facts["generation_id"] = generation
    return facts


def plain_name(model: object) -> str:
    """A model's name without its maker's, which gateways add and remove, as in `openai/gpt-5`."""
    return str(model or "").rpartition("/")[2]
