"""Variables that the user sets for an agent or a miner, which must never hold the model's key."""

from __future__ import annotations

import re

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings

__all__ = ["holds_key", "read_variable"]

# A shorter key is a placeholder such as `1` or `ollama`, and may be common text.
_SHORTEST_KEY = 12


def read_variable(text: str, flag: str, settings: Settings) -> tuple[str, str]:
    """The name and value of `NAME=VALUE`. A bare `NAME` takes the user's own value."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageError(f"{flag} takes NAME or NAME=VALUE, and {name!r} is not a name.")
    if has_value:
        return name, value
    if name not in settings.environment:
        raise UsageError(f"{flag} {name}: no such variable is set. Give {name}=VALUE.")
    return name, settings.environment[name]


def holds_key(text: str, settings: Settings) -> bool:
    """Whether the text holds a model's key, even that of an endpoint which is not used."""
    places = (settings.environment, settings.dotenv)
    keys = [place.get(name, "").strip() for place in places for name in options.API_KEY.env]
    keys.append(settings[options.API_KEY] or "")
    return any(len(key) >= _SHORTEST_KEY and key in text for key in keys)
