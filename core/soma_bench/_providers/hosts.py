"""How the endpoints that we know by their address differ from the rest."""

from __future__ import annotations

from urllib.parse import urlsplit

from attrs import frozen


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
    routes: bool = False
    """It passes each call to one of several hosts, and names it in the reply."""
    reports_cost: bool = False
    failed_replies_are_free: bool = False
    nests_effort: bool = False
    """Chat Completions takes `reasoning.effort` in place of `reasoning_effort`."""
    places_claudes_marks: bool = False
    """One `cache_control` for the whole request is enough."""
    quota_means_credit: bool = False
    """Elsewhere `insufficient_quota` may mean this minute's tokens."""
    is_openai: bool = False

    @property
    def key_variable(self) -> str:
        return f"{self.variables}_API_KEY"

    @property
    def url_variable(self) -> str:
        return f"{self.variables}_BASE_URL"

    def is_at(self, url: str) -> bool:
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
        is_openai=True,
    ),
    Provider(name="Azure", domains=("openai.azure.com",), is_openai=True),
    Provider(name="Anthropic", domains=("api.anthropic.com",), takes_bearer=False),
)

SESSION_HEADER = "x-session-id"
"""Routers keep a session on one host. Without it they go by messages that a miner may edit."""
GENERATION_HEADER = "x-generation-id"
UNWANTED_HEADERS = ("x-openrouter-cache",)
"""OpenRouter's response cache would replay answers at no cost, and spoil repetitions."""
OTHER_MODEL_FIELDS = ("models", "fallbacks")
"""How OpenRouter and Anthropic are told to fall back on other models."""

_OPENROUTERS_OWN = ("openrouter/auto", "openrouter/free", "openrouter/bodybuilder")


def with_key_variable(name: str | None) -> list[Provider]:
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
    needs_vendor = "/" not in model and model.startswith(("gpt-", "o1", "o3", "o4"))
    return f"openai/{model}" if needs_vendor else model
