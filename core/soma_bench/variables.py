"""Variables that the user sets for an agent or a miner, which must never hold the model's key."""

from __future__ import annotations

import re

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.settings import Settings

__all__ = ["holds_key", "model_keys", "read_variable", "split_arm"]

# A shorter key is a placeholder such as `1` or `ollama`, and may be common text.
_SHORTEST_KEY = 12
_FOR_A_VARIANT = re.compile(r"([^=]+\[\w+=.*?\]):(\w+(?:=.*)?)", re.DOTALL)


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


def split_arm(text: str) -> tuple[str | None, str]:
    """A value of `--miner-env` or `--set` as its arm, if it has one, and the rest."""
    if found := _FOR_A_VARIANT.fullmatch(text):
        return found[1], found[2]
    left, equals, value = text.partition("=")
    arm, colon, name = left.rpartition(":")
    return arm if colon else None, name + equals + value


def model_keys(settings: Settings) -> set[str]:
    """Every key of a model that the user has set, even for an endpoint which is not used."""
    places, keys = (settings.environment, settings.dotenv), set(settings[options.KEYS_OF_ARMS])
    for option in (options.API_KEY, options.MINER_API_KEY):
        keys |= {place.get(name, "").strip() for place in places for name in option.env}
        keys.add(settings[option] or "")
    return {key for key in keys if len(key) >= _SHORTEST_KEY}


def holds_key(text: str, settings: Settings) -> bool:
    """Whether the text holds one of `model_keys`."""
    return any(key in text for key in model_keys(settings))
