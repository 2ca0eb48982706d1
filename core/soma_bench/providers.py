"""What a backend may need to know of the model's provider."""

from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings
from soma_bench._providers import hosts
from soma_bench._providers.credentials import credentials

__all__ = ["provider_name"]


def provider_name(settings: Settings) -> str:
    """Such as `OpenRouter`; empty if the endpoint is unknown to us, or is not set."""
    try:
        pair = credentials(settings)
    except UsageError:  # the plan reports it
        return ""
    return hosts.provider_at(pair.url, pair.key_origin).name
