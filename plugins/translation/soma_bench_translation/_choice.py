"""When an agent's calls are translated."""

from soma_bench import Backend, Settings, SpeaksOneApi, options, speaks_only
from soma_bench_translation import _options

MESSAGES = "anthropic"
"""The name of Anthropic's Messages API."""


def is_translated(backend: Backend, settings: Settings) -> bool:
    """By the flag, or else by the SOMA network's rule."""
    if isinstance(backend, SpeaksOneApi) and backend.wire(settings) != MESSAGES:
        return False
    asked = settings[_options.TRANSLATE]
    if asked is not None:
        return asked
    model = settings[options.MODEL]
    if not model or speaks_only(backend) != MESSAGES:
        return False
    return not _is_anthropics(model)


def _is_anthropics(model: str) -> bool:
    vendor, slash, _ = model.strip().lower().removeprefix("openrouter/").partition("/")
    return vendor == "anthropic" if slash else vendor.startswith("claude")
