"""Reading a reply's usage, in the dialect of any provider, server or gateway."""

from __future__ import annotations

import sys

from soma_bench._model.usage import Usage
from soma_bench._wires.api import Api, Body, FieldPath, dig

# Tried after the API's own field. Providers repeat a count under several names, so none are added.
_CACHE_READS: tuple[FieldPath, ...] = (
    ("prompt_cache_hit_tokens",),  # DeepSeek
    ("cached_tokens",),  # Moonshot, Together
    ("num_cached_tokens",),  # Mistral
    ("cache_read_input_tokens",),  # gateways in front of Claude
    ("timings", "cache_n"),  # llama.cpp
)
_CACHE_WRITES: tuple[FieldPath, ...] = (
    ("prompt_tokens_details", "cache_creation_tokens"),  # LiteLLM
    ("prompt_tokens_details", "cache_creation_input_tokens"),  # Alibaba
    ("cache_creation_input_tokens",),  # Vercel, LiteLLM
    ("cache_write_tokens",),  # Moonshot
)
_DOLLARS_PER_UNIT: dict[FieldPath, float] = {
    ("cost",): 1,  # OpenRouter, Vercel, Requesty, LiteLLM
    ("cost", "total_cost"): 1,  # Perplexity
    ("estimated_cost",): 1,  # DeepInfra
    ("cost_in_usd_ticks",): 1e-10,  # xAI
}


def raw_usage(api: Api, reply: Body) -> Body:
    """All that the reply says of its tokens and cost."""
    usage = api.usage(reply) or _misplaced_usage(reply)
    if usage and isinstance(reply.get("timings"), dict):  # llama.cpp has its cache reads there
        return {**usage, "timings": reply["timings"]}
    return usage


def count_tokens(api: Api, raw: Body) -> Usage:
    """One call's tokens, with no cost. Cache reads that are not mentioned stay unknown."""
    fields = api.usage_fields
    prompt, output = _count(raw, fields.prompt), _count(raw, fields.output)
    read = _first_count(raw, fields.cache_read, *_CACHE_READS)
    written = _first_count(raw, fields.cache_write, *_CACHE_WRITES) or 0
    if prompt is None:
        return Usage.unknown()
    cached = (read or 0) + written
    if fields.prompt_includes_cache and not _counts_cache_apart(raw, prompt, cached):
        if prompt and output is not None:  # xAI and Gemini leave reasoning out of the output
            output = max(output, (_count(raw, "total_tokens") or 0) - prompt)
        fresh = max(0, prompt - cached)
    else:
        fresh = prompt
    if not fresh + cached:  # no prompt is empty, so this server does not count
        return Usage.unknown()
    usage = Usage(
        input_tokens=fresh,
        cache_read_tokens=read,
        cache_creation_tokens=written,
        output_tokens=output,
        cost=None,
        calls=1,
        unknown_calls=int(output is None),
        known_tokens=fresh + cached + (output or 0),
    )
    for step in _compactions(raw):
        usage += _compaction(step)
    return usage


def reported_cost(raw: Body) -> float | None:
    """The dollars that the provider says the call cost."""
    cost = None
    for path, unit in _DOLLARS_PER_UNIT.items():
        if (amount := _number(raw, *path)) is not None:
            cost = amount * unit
            break
    if cost is not None and raw.get("is_byok") is True:
        # With the user's own provider key, OpenRouter's figure is only its fee.
        upstream = _number(raw, "cost_details", "upstream_inference_cost")
        return None if upstream is None else cost + upstream
    return cost


def hour_cache_tokens(raw: Body) -> int:
    """The cache writes that Anthropic keeps for an hour, at a higher price."""
    return _count(raw, "cache_creation", "ephemeral_1h_input_tokens") or 0


def _misplaced_usage(reply: Body) -> Body:
    match reply:
        case {"choices": [{"usage": dict(usage)}, *_]} if usage:  # Moonshot
            return usage
        case {"x_groq": {"usage": dict(usage)}}:
            return usage
    return {}


def _counts_cache_apart(raw: Body, prompt: int, cached: int) -> bool:
    """Some gateways put Anthropic's counts under OpenAI's names, with a prompt that lacks them."""
    anthropics = "cache_read_input_tokens" in raw or "cache_creation_input_tokens" in raw
    return anthropics and cached > prompt


def _compactions(raw: Body) -> list[Body]:
    """A compaction that Anthropic ran is billed, but left out of the top-level counts."""
    steps = raw.get("iterations")
    if not isinstance(steps, list):
        return []
    return [step for step in steps if dig(step, "type") == "compaction"]


def _compaction(step: Body) -> Usage:
    fresh = _count(step, "input_tokens") or 0
    read = _count(step, "cache_read_input_tokens") or 0
    written = _count(step, "cache_creation_input_tokens") or 0
    output = _count(step, "output_tokens") or 0
    return Usage(
        input_tokens=fresh,
        cache_read_tokens=read,
        cache_creation_tokens=written,
        output_tokens=output,
        known_tokens=fresh + read + written + output,
    )


def _first_count(raw: Body, *paths: FieldPath) -> int | None:
    """A gateway may fill the standard field with 0 and keep the true count in another."""
    counts = [count for path in paths if (count := _count(raw, *path)) is not None]
    if not counts:
        return None
    return next(filter(None, counts), 0)


def _count(raw: Body, *path: str) -> int | None:
    number = _number(raw, *path)
    return None if number is None else int(number)


def _number(raw: Body, *path: str) -> float | None:
    value = dig(raw, *path)
    # By its exact type, since `true` is an int too.
    if type(value) in (int, float) and 0 <= value <= sys.float_info.max:
        return float(value)
    return None
