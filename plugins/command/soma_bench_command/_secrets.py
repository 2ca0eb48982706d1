"""Keeping the user's real key out of a command's arguments and variables."""

import re

from soma_bench import Settings, UsageError, options
from soma_bench_command._options import ENV

# A shorter key is a placeholder such as `1` or `ollama`, and may be common text.
_SHORTEST_KEY = 12
_PROXY_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


def read_variable(text: str, settings: Settings) -> tuple[str, str]:
    """The name and value of one `--command-env`. A bare name takes the user's own value."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageError(f"{ENV.flag} takes NAME or NAME=VALUE, and {name!r} is not a name.")
    if name in _PROXY_VARIABLES:
        raise UsageError(f"{ENV.flag} {name}: this is set for the agent, to point at the proxy.")
    if not has_value:
        if name not in settings.environment:
            raise UsageError(f"{ENV.flag} {name}: no such variable is set. Give {name}=VALUE.")
        value = settings.environment[name]
    refuse_key(value, f"{ENV.flag} {name}", settings)
    return name, value


def refuse_key(text: str, origin: str, settings: Settings) -> None:
    """Raise `UsageError` if the text holds a key, even that of an endpoint which is not used."""
    keys = [settings.environment.get(name, "").strip() for name in options.API_KEY.env]
    keys.append(settings[options.API_KEY] or "")
    if any(len(key) >= _SHORTEST_KEY and key in text for key in keys):
        raise UsageError(
            f"{origin} would hand the agent your real key. "
            "The agent finds a token of its own in OPENAI_API_KEY and ANTHROPIC_API_KEY."
        )
