"""The provider's counts for a call, from the usage that a transcript keeps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from soma_bench import metering
from soma_bench_lab._sources.conversations import Recorded, Request

# Our own names mean what Anthropic's do: the kinds of token do not overlap.
_ANTHROPICS_NAMES = {
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_creation_tokens": "cache_creation_input_tokens",
}


def with_usage(request: Request, raw: Mapping[str, Any] | None) -> Request:
    """The request with its usage, in our names or any provider's. Zeros are no usage."""
    renamed = {_ANTHROPICS_NAMES.get(name, name): count for name, count in (raw or {}).items()}
    usage = metering.reported_usage(renamed)
    if not usage.prompt_tokens:
        return request
    recorded = Recorded(
        messages=request.messages,
        prompt=usage.prompt_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_creation_tokens,
    )
    return evolve(request, recorded=recorded)
