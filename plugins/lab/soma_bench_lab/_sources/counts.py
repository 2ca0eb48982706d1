"""The provider's counts, from the usage that a transcript or a trajectory keeps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from soma_bench import Usage, UsageError, metering
from soma_bench_lab._sources import saved
from soma_bench_lab._sources.conversations import Recorded, Request

MISSING_CALLS = (
    "Some trajectories count more calls than they hold, such as those whose reply was thrown "
    "away. Only the calls that they hold are replayed, though their totals include the others."
)

# Our own names mean what Anthropic's do: the kinds of token do not overlap.
_PROVIDERS_NAMES = {
    "cost_usd": "cost",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_creation_tokens": "cache_creation_input_tokens",
}
_COUNTS = (
    *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens"),
    *("cached_tokens", "cache_read_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens"),
    *("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"),
)


def as_numbers(raw: Mapping[str, Any]) -> dict[str, Any]:
    """A data set may have saved a count as "12" or 12.0. Raises `UsageError` for any other."""
    numbers: dict[str, Any] = {}
    for name, value in raw.items():
        if isinstance(value, dict):
            numbers[name] = as_numbers(value)
        elif name in _COUNTS and value is not None:
            numbers[name] = _whole_number(name, value)
        else:
            numbers[name] = value
    return numbers


def _whole_number(name: str, value: object) -> int:
    number = saved.decoded(value)
    if type(number) is int or (type(number) is float and number.is_integer()):
        return int(number)
    raise UsageError(f"{name} is {value!r:.40}, which is not a number of tokens")


def with_usage(request: Request, raw: Mapping[str, Any]) -> Request:
    """The request with its usage, in our names or any provider's. Zeros are no usage."""
    renamed = {_PROVIDERS_NAMES.get(name, name): count for name, count in raw.items()}
    usage = metering.reported_usage(_with_cache_writes(as_numbers(renamed)))
    if not usage.prompt_tokens:
        return request
    recorded = Recorded(
        messages=request.messages,
        prompt=usage.prompt_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_creation_tokens,
        cost=usage.cost or None,  # agents write 0 where they know no price
    )
    return evolve(request, recorded=recorded)


def totals_of(
    prompt: object, output: object, *, cached: object = None, cost: object = None
) -> Usage | None:
    """The counts of a whole conversation, whose `prompt` includes the `cached` tokens."""
    raw = {"prompt_tokens": prompt, "completion_tokens": output, "cached_tokens": cached}
    usage = metering.reported_usage(as_numbers(raw) | {"cost": cost or None})
    return evolve(usage, calls=0, unknown_calls=0) if usage.prompt_tokens else None


def _with_cache_writes(raw: dict[str, Any]) -> dict[str, Any]:
    """Many releases of LiteLLM add Claude's cache reads to the prompt, but not its cache writes."""
    match raw:
        case {
            "prompt_tokens": int(prompt),
            "prompt_tokens_details": {"cached_tokens": int(read)},
            "cache_creation_input_tokens": int(written),
        } if read <= prompt < read + written:
            return raw | {"prompt_tokens": prompt + written, "total_tokens": None}
    return raw
