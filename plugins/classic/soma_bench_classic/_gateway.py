"""The SOMA network's gateway: its address, and the run id that it takes in place of a key."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from soma_bench import Option, Settings, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._spellings import as_given

_BASE_URL = "LLM_BASE_URL"
_VERSION = "/v1"


def run_id(settings: Settings) -> str | None:
    """The id by which the gateway finds the run. Only the network's service has one to give."""
    return settings[as_given(settings, _options.RUN_ID_HEADER)]


def credentials(settings: Settings) -> dict[Option[Any], Any]:
    """The runner's options that send the run id, and no key if the key is to be ignored."""
    values: dict[Option[Any], Any] = {}
    keyless = settings[as_given(settings, _options.IGNORE_API_KEY)] or settings[options.KEYLESS]
    if keyless:
        values[options.KEYLESS] = True
    if value := run_id(settings):
        if not value.isprintable():
            origin = settings.origin(as_given(settings, _options.RUN_ID_HEADER))
            raise UsageError(f"{origin} is sent in a header, so it must be one line of text.")
        bearer = [f"Authorization: Bearer {value}"] if keyless else []
        # Of two headers with one name the last is sent, so the user's own wins.
        values[options.HEADER] = (f"X-Run-Id: {value}", *bearer, *settings[options.HEADER])
    return values


def with_claude_codes_endpoint(settings: Settings) -> Settings:
    """For Claude Code the network names a root. Every route is under its `/v1`, Jev's too."""
    root = settings[_options.UPSTREAM]
    if root and not root.startswith(("http://", "https://")):
        raise UsageError(
            f"{settings.origin(_options.UPSTREAM)} must be a URL such as https://host/api."
        )
    root = root or settings.environment.get(_BASE_URL, "").strip()
    if not root:
        return settings
    # As that variable, so that --base-url wins and the rules for pairing it with a key hold.
    environment = {**settings.environment, _BASE_URL: root_of(root) + _VERSION}
    return evolve(settings, environment=environment)


def root_of(base_url: str) -> str:
    """The address to which `/v1/messages` is added."""
    return base_url.rstrip("/").removesuffix(_VERSION)
