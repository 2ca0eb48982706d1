"""The most that a call without usage is taken to have cost, which budgets charge."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from soma_bench._model.usage import CallFigures, Usage
from soma_bench.metering import estimate_all, weighted_tokens
from soma_bench.prices import Pricing


@frozen
class Bound:
    """The most that one call is taken to have used."""

    tokens: float
    weighted_tokens: float
    cost: float | None
    """None if there is neither a price nor a call that reported its cost."""


def upper_bound(
    calls: Sequence[CallFigures],
    other_attempts: Sequence[Sequence[CallFigures]],
    pricing: Pricing | None,
) -> Bound:
    """The bound of the last of `calls`, judged by the others and by other attempts."""
    attempts = [calls, *other_attempts]
    habits, estimates = estimate_all(attempts)
    call = calls[-1]
    estimated = estimates[0][-1]
    reads: float = call.cache_read_tokens or 0
    # No discount is assumed until the provider has been seen to give one.
    if call.prompt_tokens is None and estimated.own_cache.extends in habits.hit_rates:
        reads = habits.likely_reads(estimated.own_cache) if habits.reports_cache else 0
    uncached = estimated.most_prompt - reads
    output = estimated.most_output
    weighted = weighted_tokens(uncached, reads, output)
    costs = [
        weighted * price
        for attempt in attempts
        for each in attempt
        if (price := _price_of_weighted_token(each)) is not None
    ]
    if pricing:
        rest = Usage(cache_read_tokens=math.floor(reads), output_tokens=math.ceil(output))
        possible = [evolve(rest, input_tokens=math.ceil(uncached))]
        # With marks, the uncached part may have been written to the cache, which costs more.
        if any(each.has_cache_marks or each.cache_creation_tokens for each in calls):
            possible.append(evolve(rest, cache_creation_tokens=math.ceil(uncached)))
        costs += [pricing.most(usage) or 0 for usage in possible]
    return Bound(estimated.most_prompt + output, weighted, max(costs, default=None))


def _price_of_weighted_token(call: CallFigures) -> float | None:
    if call.cost is None or not call.prompt_tokens or call.output_tokens is None:
        return None
    reads = call.cache_read_tokens or 0
    return call.cost / weighted_tokens(call.prompt_tokens - reads, reads, call.output_tokens)
