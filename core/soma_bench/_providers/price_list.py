"""The names under which `genai-prices` may list a model."""

from __future__ import annotations

import re
from typing import Any

# Ollama's tags and a file's name. The price list would take them for the hosted model.
_RUNS_LOCALLY = re.compile(r":(latest$|[\dx.]+[bm]\b)|gguf", re.IGNORECASE)


def listings(model: str, base_url: str | None) -> list[tuple[str, dict[str, Any]]]:
    """Each name to try, best first, with the arguments that tell the library whose list to use."""
    if _RUNS_LOCALLY.search(model):
        return []
    if base_url:
        return [(model, {"provider_api_url": base_url})]
    vendor, slash, bare_name = model.partition("/")
    if slash:  # as routers write it
        return [(model, {"provider_id": "openrouter"}), (bare_name, {"provider_id": vendor})]
    return [(model, {})]
