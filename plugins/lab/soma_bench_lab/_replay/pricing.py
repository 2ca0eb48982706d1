"""Pricing the replayed conversations, once all of them are known."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import evolve, frozen

from soma_bench import Usage
from soma_bench.metering import weighted_tokens
from soma_bench_lab._replay.baseline import BaselineCall, BaselineRecord
from soma_bench_lab._replay.billing import Prices, Scale
from soma_bench_lab._replay.cache import Charge
from soma_bench_lab._replay.replayer import Replayed, ReplayedConversation


@frozen
class Priced:
    """The figures of a replay, and how they were come by."""

    by_miner: dict[str, list[Replayed]]
    """In the order of the conversations."""
    json: dict[str, Any]
    """Keys for the top level of the result."""
    notes: list[str]


def price_all(records: Sequence[ReplayedConversation], prices: Prices, counted_with: str) -> Priced:
    """What the provider would have billed for each conversation, without and with each miner."""
    by_miner: dict[str, list[Replayed]] = {}
    for record in records:
        baseline = record.baseline
        scale = Scale.fit(baseline.estimated_and_recorded)
        before = _usage(baseline, baseline.charges, baseline.calls, scale, prices)
        for name, result in record.by_miner.items():
            after = before
            if not result.ended_early and (result.changed or result.charged_calls is not None):
                calls = baseline.calls if result.charged_calls is None else result.charged_calls
                after = _usage(baseline, result.charges, calls, scale, prices)
            breaks = [
                evolve(each, tokens=round(each.tokens * scale.factor)) for each in result.breaks
            ]
            priced = evolve(
                result,
                before=before,
                after=after,
                recorded=baseline.recorded,
                is_scaled=bool(baseline.estimated_and_recorded),
                arm=baseline.arm,
                breaks=breaks,
            )
            by_miner.setdefault(name, []).append(priced)
    conversations = next(iter(by_miner.values()), [])
    return Priced(by_miner, {}, list(_notes(conversations, counted_with, prices)))


def _usage(
    baseline: BaselineRecord,
    charges: Sequence[Charge],
    calls: Sequence[BaselineCall],
    scale: Scale,
    prices: Prices,
) -> Usage:
    total = Usage()
    for charge, call in zip(charges, calls, strict=True):
        if not (call.uses_markers or baseline.pays_for_writes):
            charge = evolve(charge, written=0)  # such a provider bills them as plain input
        output = call.recorded_output
        if output is None:
            output = round(call.estimated_output * scale.factor)
        its_scale = scale if call.has_overhead else Scale(scale.factor)
        usage = its_scale.usage(charge, output)
        if call.pricing:
            cost = call.pricing.cost(usage)
        else:
            cost = prices.cost(usage, call.model, was_unpriced=call.was_unpriced)
        total += evolve(usage, cost=cost)
    return total


def _notes(conversations: Sequence[Replayed], counted_with: str, prices: Prices) -> Iterator[str]:
    scaling = "and not scaled"
    if scaled := sum(each.is_scaled for each in conversations):
        scaling = (
            f"scaled to the provider's usage in {scaled} of {len(conversations)} conversations"
        )
    yield f"Tokens are estimates, counted with {counted_with}, {scaling}."
    modelled = billed = 0.0
    for each in conversations:
        if each.recorded:
            modelled += _weighted(each.before)
            billed += _weighted(each.recorded)
    if billed:
        yield (
            f"For the calls recorded without a miner, the cache model gives {modelled:,.0f} "
            f"weighted tokens and the provider counted {billed:,.0f} "
            f"({modelled / billed - 1:+.1%})."
        )
    if prices.used and all(each.before.cost is not None for each in conversations):
        yield f"Cost follows {', '.join(sorted(prices.used))}."
    else:
        yield "Cost is unknown without a price for each kind of token: give --model or --prices."


def _weighted(usage: Usage) -> float:
    reads = usage.cache_read_tokens or 0
    return weighted_tokens((usage.prompt_tokens or 0) - reads, reads, usage.output_tokens or 0)
