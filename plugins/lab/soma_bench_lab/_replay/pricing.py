"""Pricing the replayed conversations, once all of them are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import evolve, frozen

from soma_bench import Usage
from soma_bench_lab._replay import fit_report
from soma_bench_lab._replay.baseline import BaselineCall, BaselineRecord, Observed
from soma_bench_lab._replay.billing import Prices, Rates
from soma_bench_lab._replay.cache import Charge
from soma_bench_lab._replay.fitting import ModelFit, models_with_usage
from soma_bench_lab._replay.replayer import Replayed, ReplayedConversation
from soma_bench_lab._replay.scale import Scale
from soma_bench_lab._replay.tokens import Biller, Tokens
from soma_bench_lab._sources.conversations import RecordedArm

_Account = tuple[RecordedArm | None, str | None]
"""An arm and a model, whose calls have the same prices."""


@frozen
class Priced:
    """The figures of a replay, and how they were come by."""

    by_miner: dict[str, list[Replayed]]
    """In the order of the conversations."""
    json: dict[str, Any]
    """Keys for the top level of the result."""
    notes: list[str]
    cost_note: str
    baselines: list[tuple[Usage, Scale]]
    """Each conversation's bill without a miner, and its scale."""


def price_all(records: Sequence[ReplayedConversation], prices: Prices, counted_with: str) -> Priced:
    """What the provider would have billed for each conversation, without and with each miner."""
    baselines = [each.baseline for each in records]
    fits = {model: ModelFit.of(model, baselines) for model in models_with_usage(baselines)}
    rates = _rates(baselines, prices)
    by_miner: dict[str, list[Replayed]] = {}
    bills = []
    for number, record in enumerate(records):
        bill = _Bill(number, record.baseline, fits, rates)
        bills.append(bill)
        for name, result in record.by_miner.items():
            by_miner.setdefault(name, []).append(bill.priced(result))
    entries = [fit_report.entry(each) for each in fits.values()]
    unscaled = [each for each in bills if not each.is_scaled]
    borrowing = sum(each.borrows for each in unscaled)
    notes = [
        _scale_note(bills, counted_with),
        *_gap_notes(baselines),
        *fit_report.notes(entries, borrowing, len(unscaled) - borrowing),
    ]
    cost_note = _cost_note(bills, [each for each in rates.values() if each])
    return Priced(
        by_miner,
        {"cache_model": entries},
        notes,
        cost_note,
        [(each.before, each.scale) for each in bills],
    )


class _Bill:
    """Prices one conversation. The baseline and every miner get the same models and rates."""

    def __init__(
        self,
        number: int,
        baseline: BaselineRecord,
        fits: dict[str | None, ModelFit],
        rates: dict[_Account, Rates | None],
    ) -> None:
        models = dict.fromkeys(each.model for each in baseline.calls)
        own_fits = [fits[model] for model in models if model in fits]
        self.is_scaled = any(number in each.samples for each in own_fits)
        self.borrows = any(each.model is not None for each in own_fits)
        self._baseline = baseline
        self._billers = defaultdict(Biller, {each.model: each.biller(number) for each in own_fits})
        self._rates = {model: rates[baseline.arm, model] for model in models}
        self._first_model = next(iter(models), None)
        self.scale = self._billers[self._first_model].scale
        self.before = self._usage(baseline.charges, baseline.calls)

    def priced(self, result: Replayed) -> Replayed:
        """With its totals, and its breaks in the provider's tokens."""
        baseline = self._baseline
        after = self.before
        if not result.ended_early and result.charged_calls is not None:
            after = self._usage(result.charges, result.charged_calls)
        elif not result.ended_early and result.changed:
            after = self._usage(result.charges, baseline.calls)
        factor = self.scale.factor
        return evolve(
            result,
            before=self.before,
            after=after,
            recorded=baseline.recorded,
            is_scaled=self.is_scaled,
            arm=baseline.arm.name if baseline.arm else None,
            breaks=[evolve(each, tokens=round(each.tokens * factor)) for each in result.breaks],
        )

    def _usage(self, charges: Sequence[Charge], calls: Sequence[BaselineCall]) -> Usage:
        billed = []
        costs = []
        for charge, call in zip(charges, calls, strict=True):
            # A proxy may call before the agent's first call has named a model.
            model = call.model if call.model in self._rates else self._first_model
            biller, rates = self._billers[model], self._rates.get(model)
            if call.pricing:  # the miner's model, of whose provider the recording shows nothing
                biller, rates = Biller(Scale(biller.scale.factor)), Rates(call.pricing, "")
            tokens = biller.tokens(charge, call)
            billed.append(tokens)
            costs.append(rates.cost(tokens) if rates else None)
        total = Tokens(*map(sum, zip(*billed, strict=True)))
        read, cached = round(total.cache_read), round(total.cache_read + total.cache_write)
        return Usage(
            input_tokens=round(total.prompt) - cached,
            cache_read_tokens=read,
            cache_creation_tokens=cached - read,
            output_tokens=round(total.output),
            cost=None if None in costs else sum(filter(None, costs), 0.0),
        )


def _rates(baselines: Sequence[BaselineRecord], prices: Prices) -> dict[_Account, Rates | None]:
    observed: dict[_Account, list[Observed]] = {}
    for baseline in baselines:
        for model in dict.fromkeys(each.model for each in baseline.calls):
            calls = observed.setdefault((baseline.arm, model), [])
            calls += (each for each in baseline.observed if each.call.model == model)
    return {
        (arm, model): prices.rates(model, arm, calls) for (arm, model), calls in observed.items()
    }


def _scale_note(bills: Sequence[_Bill], counted_with: str) -> str:
    scaling = "and not scaled"
    if scaled := sum(each.is_scaled for each in bills):
        scaling = f"scaled to the provider's usage in {scaled} of {len(bills)} conversations"
    return f"Tokens are estimates, counted with {counted_with}, {scaling}."


def _gap_notes(baselines: Sequence[BaselineRecord]) -> Iterator[str]:
    if gaps := sum(len(each.calls) - len(each.observed) for each in baselines if each.observed):
        yield f"Calls that lack usage are estimated from the others ({gaps:,} of them)."


def _cost_note(bills: Sequence[_Bill], rates: Sequence[Rates]) -> str:
    if rates and all(each.before.cost is not None for each in bills):
        return f"Cost follows {', '.join(sorted({each.origin for each in rates}))}."
    return "Cost is unknown without a price for each kind of token: give --model or --prices."
