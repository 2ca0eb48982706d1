"""The most that a call without usage is taken to have cost, which budgets charge."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from soma_bench._model.usage import CallFigures, Usage
from soma_bench.metering import Habits, estimate, weighted_tokens
from soma_bench.prices import Pricing


@frozen
class Bound:
    tokens: float
    weighted_tokens: float
    cost: float | None
    """None if there is neither a price nor a call that reported its cost."""


def upper_bound(
    calls: Sequence[CallFigures],
    other_attempts: Sequence[Sequence[CallFigures]],
    pricing: Pricing | None,
) -> Bound:
    """Of the last of an attempt's calls."""
    attempts = [calls, *other_attempts]
    habits, call = Habits.of(attempts), calls[-1]
    estimated = estimate(calls, habits)[-1]
    reads: float = call.cache_read_tokens or 0
    # No discount is assumed until the provider has been seen to give one.
    if call.prompt_tokens is None and estimated.own_cache.extends in habits.hit_rates:
        reads = habits.likely_reads(estimated.own_cache) if habits.reports_cache else 0
    uncached, output = estimated.most_prompt - reads, estimated.most_output
    weighted = weighted_tokens(uncached, reads, output)
    costs = [
        weighted * price
        for attempt in attempts
        for each in attempt
        if (price := _price_of_weighted_token(each)) is not None
    ]
    if pricing:
        rest = {"cache_read_tokens": math.floor(reads), "output_tokens": math.ceil(output)}
        kinds = ["input_tokens"]
        if any(each.has_cache_marks or each.cache_creation_tokens for each in calls):
            kinds.append("cache_creation_tokens")
        costs += [pricing.most(Usage(**{kind: math.ceil(uncached)}, **rest)) or 0 for kind in kinds]
    return Bound(estimated.most_prompt + output, weighted, max(costs, default=None))


def _price_of_weighted_token(call: CallFigures) -> float | None:
    if call.cost is None or not call.prompt_tokens or call.output_tokens is None:
        return None
    reads = call.cache_read_tokens or 0
    return call.cost / weighted_tokens(call.prompt_tokens - reads, reads, call.output_tokens)
