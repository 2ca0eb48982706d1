"""What a replay says of its fitted models: `cache_model` in the JSON, and the notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from soma_bench_lab._replay.cache import CacheModel
from soma_bench_lab._replay.fitting import ModelFit, weighted_totals

_DEFAULTS = f"a minimum of {CacheModel().minimum_tokens:,} tokens, no blocks and no misses"
_LARGE_ERROR = 0.1


def entry(fit: ModelFit) -> dict[str, Any]:
    """One model's. What cannot be known without cached counts is null."""
    cache = fit.cache_or_default
    samples = fit.with_cache_counts
    modelled, recorded = weighted_totals(samples, cache)
    held_out = fit.held_out_error()
    return {
        "model": fit.model,
        "fitted": fit.cache is not None,
        "minimum_tokens": cache.minimum_tokens,
        "block_tokens": cache.block_tokens,
        "miss_rate": round(cache.miss_rate, 4),
        "first_call_share": round(cache.first_call_share, 4),
        "conversations": len(samples),
        "calls": sum(len(each.calls) for each in samples),
        "from_totals": bool(samples) and not any(each.calls[0].is_exact for each in samples),
        "modelled_weighted_tokens": round(modelled, 1) if samples else None,
        "recorded_weighted_tokens": round(recorded, 1) if samples else None,
        "error": _rounded(modelled / recorded - 1) if samples else None,
        "held_out_error": None if held_out is None else _rounded(held_out),
    }


def notes(entries: Sequence[Mapping[str, Any]], borrowing: int, unfitted: int) -> Iterator[str]:
    """The two counts are of conversations without usage: with a fit of their model, and without."""
    for each in entries:
        yield " ".join([_shape(each), *_errors(each)])
    if borrowing:
        yield f"Conversations without usage take the fit of their model ({borrowing:,} of them)."
    if unfitted and entries:
        yield (
            f"Conversations of a model with no recorded usage ({unfitted:,} of them) are not "
            f"scaled, and have the default cache: {_DEFAULTS}."
        )
    elif unfitted:
        yield f"No usage was recorded, so the cache is the default: {_DEFAULTS}."


def _shape(entry: Mapping[str, Any]) -> str:
    model, calls = entry["model"] or "the unnamed model", entry["calls"]
    if not calls:
        return f"No cached count is known for {model}, so it has the default: {_DEFAULTS}."
    if not entry["fitted"]:
        return f"Too few calls show the cache of {model}, so it is the default: {_DEFAULTS}."
    if entry["miss_rate"] == 1:
        return f"The provider of {model} cached nothing in {calls:,} calls, so no miner gets a hit."
    misses = f"{entry['miss_rate']:.1%} missed"
    if entry["from_totals"]:
        return f"The cache of {model} was fitted to totals, which show only the misses: {misses}."
    parts = ["no minimum", "no blocks", misses]
    if entry["minimum_tokens"]:
        parts[0] = f"a minimum of {entry['minimum_tokens']:,} tokens"
    if entry["block_tokens"] > 1:
        parts[1] = f"blocks of {entry['block_tokens']:,}"
    if entry["first_call_share"]:
        parts.append(f"{entry['first_call_share']:.0%} of first prompts already cached")
    return f"The cache of {model} was fitted to {calls:,} calls: {', '.join(parts)}."


def _errors(entry: Mapping[str, Any]) -> Iterator[str]:
    error, held_out = entry["error"], entry["held_out_error"]
    if error is None:
        return
    text = (
        f"The cache model gives {entry['modelled_weighted_tokens']:,.0f} weighted tokens and the "
        f"provider counted {entry['recorded_weighted_tokens']:,.0f} ({error:+.1%})"
    )
    if held_out is not None:
        text += f"; fitted on half of the conversations, it is {held_out:+.1%} off on the others"
    yield f"{text}."
    if max(abs(error), abs(held_out or 0)) > _LARGE_ERROR:
        yield "That is far off, so distrust the weighted tokens and the cost."


def _rounded(error: float) -> float:
    return round(error, 4) + 0.0  # never -0.0
