"""What a plugin may need to know of the model's provider."""

from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings
from soma_bench._providers import hosts
from soma_bench._providers.credentials import credentials
from soma_bench._providers.hosts import plain_name

__all__ = ["is_openrouter", "plain_name"]


def is_openrouter(settings: Settings) -> bool:
    """Whether calls go to OpenRouter. An agent sees only the proxy, so it cannot tell."""
    try:
        pair = credentials(settings)
    except UsageError:  # the plan reports it
        return False
    return hosts.provider_at(pair.url, pair.key_origin) is hosts.OPENROUTER
