"""What stored attempts cost, where a call without usage is never free."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import astuple, evolve, frozen

from soma_bench import terminal
from soma_bench._model.results import Result
from soma_bench._model.usage import MINER_MODEL, CallFigures, ModelUsage, Usage
from soma_bench.prices import Pricing

# The most that a call without usage is taken to cost, in mean calls, if the meter had no bound.
_DEAREST_UNKNOWN_CALL = 3


@frozen
class Cost:
    """Dollars, with an interval."""

    value: float = 0.0
    low: float = 0.0
    high: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.value + other.value, self.low + other.low, self.high + other.high)

    def __str__(self) -> str:
        if not self.high:
            return "nothing"
        value, low, high = (
            terminal.cost(Usage(cost=each, known_cost=each)) for each in astuple(self)
        )
        return value if low == high else f"{value} ({low} to {high})"


def cost_of(usage: Usage, whole_run: Usage) -> Cost | None:
    """A call without usage counts as the mean call here, or else as that of the whole run."""
    if usage.cost is not None:
        return Cost(usage.cost, usage.cost, usage.cost)
    known = next((each for each in (usage, whole_run) if each.calls > each.unknown_calls), None)
    if known is None:
        return None
    unknown = usage.unknown_calls * known.known_cost / (known.calls - known.unknown_calls)
    most = max(unknown, usage.estimated_cost or _DEAREST_UNKNOWN_CALL * unknown)
    return Cost(usage.known_cost + unknown, usage.known_cost, usage.known_cost + most)


def billed_for(result: Result) -> Usage:
    """With the miner's services and the run's own retries. A kill or a redo will not recur."""
    was_retried = result.metadata.get("tries", 1) > 1
    return result.total_usage + result.earlier_usage if was_retried else result.total_usage


def lacks_price(result: Result) -> bool:
    """Whether some of its tokens were counted, but could not be turned into dollars."""
    parts = [result.usage, *(each.as_usage() for each in result.service_usage.values())]
    calls = (*result.calls, *result.miner_calls)
    return any(map(is_unpriced, parts)) or any(c.cost is None for c in calls if _is_counted(c))


def is_unpriced(usage: Usage) -> bool:
    """Whether its cost is unknown for another reason than calls without usage."""
    only_tokens = bool(usage.known_tokens) and not usage.known_cost
    return usage.cost is None and (only_tokens or not usage.unknown_calls)


@frozen
class PriceChange:
    """The prices that one model had in a stored arm, and those that the plan has for it."""

    old: Pricing
    new: Pricing

    @property
    def applies(self) -> bool:
        """Whether the plan gives other prices for the same model."""
        return self.old.model == self.new.model and self.new.rates not in (None, self.old.rates)

    def of(self, usage: Usage, calls: Sequence[CallFigures]) -> Usage:
        """At the new prices, unless the provider itself said what it cost."""
        if not self.applies:
            return usage
        # Rows of the first release have only their sum.
        parts = [_tokens_of(call) for call in calls if _is_counted(call)] or [usage]
        before, after = _priced(parts, self.old), _priced(parts, self.new)
        had_old_prices = before is not None and math.isclose(before, usage.known_cost)
        if after is None or not (had_old_prices or is_unpriced(usage)):
            return usage
        cost = None if usage.unknown_calls else after
        return evolve(usage, cost=cost, known_cost=after, estimated_cost=0.0)


def repriced(result: Result, agents: PriceChange, miners: PriceChange) -> Result:
    """The result as the plan's prices would have billed it."""
    usage = agents.of(result.usage, result.calls)
    if usage != result.usage:
        # The calls of earlier tries were not kept one by one, so they count as mean calls.
        earlier = result.earlier_usage.calls
        earlier_usage = Usage.unknown(earlier) if earlier else Usage()
        result = evolve(result, usage=usage, calls=(), earlier_usage=earlier_usage)
    usage = miners.of(result.miner_usage, result.miner_calls)
    if usage != result.miner_usage:
        services = {**result.service_usage, MINER_MODEL: ModelUsage.of(usage)}
        result = evolve(result, service_usage=services, miner_calls=())
    return result


def _is_counted(call: CallFigures) -> bool:
    return call.prompt_tokens is not None and call.output_tokens is not None


def _tokens_of(call: CallFigures) -> Usage:
    cached = (call.cache_read_tokens or 0) + call.cache_creation_tokens
    return Usage(
        input_tokens=(call.prompt_tokens or 0) - cached,
        cache_read_tokens=call.cache_read_tokens,
        cache_creation_tokens=call.cache_creation_tokens,
        output_tokens=call.output_tokens,
    )


def _priced(parts: Sequence[Usage], pricing: Pricing) -> float | None:
    costs = [cost for part in parts if (cost := pricing.cost(part)) is not None]
    return math.fsum(costs) if len(costs) == len(parts) else None
