"""Where an endpoint's list of models says how many tokens a model takes."""

from __future__ import annotations

from soma_bench._wires import APIS
from soma_bench._wires.api import FieldPath, dig

LISTING_PATH = "/models"
LISTING_API = APIS["chat"]
"""The list is part of OpenAI's API, and wants the key as that does."""
TRUNCATION_REMEDY = (
    "Give the server a larger window, as Ollama's OLLAMA_CONTEXT_LENGTH does, and name it with "
    "--context-window."
)

_WINDOW_FIELDS: tuple[FieldPath, ...] = (
    ("max_prompt_tokens",),  # a host at OpenRouter
    ("top_provider", "context_length"),  # OpenRouter
    ("context_length",),  # Together, Fireworks, Moonshot, Chutes
    ("context_window",),  # Groq, Vercel, Requesty
    ("max_model_len",),  # vLLM, SGLang
    ("max_context_length",),  # Mistral
    ("max_input_tokens",),  # Anthropic, LiteLLM
    ("meta", "n_ctx"),  # llama.cpp, whose `n_ctx_train` is not the size that it serves
    ("metadata", "context_length"),  # DeepInfra
)


def hosts_path(model: str) -> str:
    """Where a router lists the hosts of a model."""
    return f"{LISTING_PATH}/{model}/endpoints"


def window_in_listing(listing: object, model: str) -> int | None:
    """The model's window, from the answer at `LISTING_PATH`."""
    entries = listing if isinstance(listing, list) else dig(listing, "data")
    if not isinstance(entries, list):
        return None
    # OpenRouter's variants, such as `:nitro`, are not listed.
    for name in (model, model.partition(":")[0]):
        for entry in entries:
            if dig(entry, "id") == name:
                return _window(entry)
    # A server of one model answers to any name.
    return _window(entries[0]) if len(entries) == 1 else None


def window_of_hosts(listing: object, host: str) -> int | None:
    """The least window that this host offers, from the answer at `hosts_path`."""
    windows = []
    for entry in dig(listing, "data", "endpoints") or ():
        tag = str(dig(entry, "tag"))
        names = (str(dig(entry, "provider_name")), tag, tag.partition("/")[0])
        if host.lower() in map(str.lower, names) and (window := _window(entry)):
            windows.append(window)
    return min(windows, default=None)


def _window(entry: object) -> int | None:
    for path in _WINDOW_FIELDS:
        size = dig(entry, *path)
        if type(size) is int and size > 0:
            return size
    return None
