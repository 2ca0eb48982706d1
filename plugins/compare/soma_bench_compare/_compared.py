"""From what was billed to what each attempt itself caused.

Cache that another attempt filled is priced as fresh, calls without usage get an estimate and
bounds, and one price list serves all. The test of it is that equal arms come out equal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from attrs import evolve

from soma_bench import CallFigures, Usage, miner_model
from soma_bench.metering import Estimated, estimate_all
from soma_bench.prices import Pricing
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._forwarders import has_unmetered_answers
from soma_bench_compare._rates import (
    BilledCall,
    Counts,
    PriceList,
    given_prices,
    list_pricing,
    miners_pricing,
)
from soma_bench_compare._recorded import RecordedFigures
from soma_bench_compare._spend import ComparedSpend, Spend


def add_compared(arms: Sequence[ArmResults], recorded: RecordedFigures) -> None:
    """Fill in each arm's figures by attempt. Arms on one endpoint and model are read alike."""
    groups: defaultdict[object, list[ArmResults]] = defaultdict(list)
    for arm in arms:
        figures = [recorded.of(run, result) for run, result in arm.rows]
        arm.calls = [calls for calls, _ in figures]
        arm.step_counts = [counts for _, counts in figures]
        groups[tuple(arm.models), arm.setup.endpoint, given_prices(arm.setup)].append(arm)
    for group in groups.values():
        setup = group[0].setup
        pricing = _dated(list_pricing(setup.model, setup.endpoint, given_prices(setup)), group)
        billing = _Billing([calls for arm in group for calls in arm.calls], pricing)
        spends = billing.compare([result.usage for arm in group for result in arm.results])
        for arm in group:
            # With unmetered answers, an attempt's calls are only a part of what it used.
            arm.compared = [
                None if has_unmetered_answers(result) else spend
                for result, spend in zip(arm.results, islice(spends, len(arm.rows)), strict=True)
            ]
    _add_miners_models([arm for arm in arms if miner_model.NAME in arm.service_usage])


def _add_miners_models(arms: Sequence[ArmResults]) -> None:
    """A compressor's own calls are read as an agent's are, and then join its attempt's."""
    groups: defaultdict[object, list[ArmResults]] = defaultdict(list)
    for arm in arms:
        pricing = miners_pricing(arm.setup)
        groups[pricing.model, pricing.base_url, repr(pricing.rates)].append(arm)
    for group in groups.values():
        attempts = [result.miner_calls for arm in group for result in arm.results]
        billing = _Billing(attempts, _dated(miners_pricing(group[0].setup), group))
        spends = billing.compare([result.miner_usage for arm in group for result in arm.results])
        for arm in group:
            own = islice(spends, len(arm.rows))
            arm.compared = [
                agents.with_miners(miners) if agents and miners else None
                for agents, miners in zip(arm.compared, own, strict=True)
            ]


def _as_billed(usage: Usage) -> ComparedSpend | None:
    spend = Spend.billed(usage)
    return ComparedSpend.exactly(spend) if spend else None


def _dated(pricing: Pricing, group: Sequence[ArmResults]) -> Pricing:
    """As on the day and hour that the first of these runs began."""
    starts: list[str] = []
    for arm in group:
        if arm.rows:
            first_run, _ = arm.rows[0]
            starts += [start.at for start in first_run.setup.starts]
    if not starts:
        return pricing
    return evolve(pricing, at=datetime.fromisoformat(min(starts)))


class _Billing:
    """How one endpoint counts and charges for one model, as all its calls together show."""

    def __init__(self, attempts: Sequence[Sequence[CallFigures]], pricing: Pricing) -> None:
        self._habits, estimates = estimate_all(attempts)
        self._counts_tokens = any(call.prompt_tokens for calls in attempts for call in calls)
        self._write_shares = _write_shares(attempts)
        self._attempts = list(zip(attempts, estimates, strict=True))
        bills = self._billed_calls_by_host()
        # The host that served most comes first: it also prices a call whose host is unknown.
        by_use = sorted(bills, key=lambda host: -len(bills[host]))
        self._prices = {host: PriceList.of(bills[host], pricing) for host in by_use}

    def compare(self, usages: Sequence[Usage]) -> Iterator[ComparedSpend | None]:
        """What each attempt itself caused. None if its tokens are unknown, with no estimate."""
        for usage, (calls, estimates) in zip(usages, self._attempts, strict=True):
            if not calls:
                yield _as_billed(usage)
            elif not self._counts_tokens:  # no call at all reported usage to estimate from
                yield None
            else:
                total = ComparedSpend.sum(list(map(self._compare_call, calls, estimates)))
                yield evolve(total, reads_are_estimated=not self._habits.reports_cache)

    def _billed_calls_by_host(self) -> dict[str | None, list[BilledCall]]:
        bills: defaultdict[str | None, list[BilledCall]] = defaultdict(list)
        for number, (calls, estimates) in enumerate(self._attempts):
            for call, estimated in zip(calls, estimates, strict=True):
                if call.cost is not None and call.prompt_tokens and call.output_tokens is not None:
                    reported = counts = _split(call, call.cache_read_tokens or 0)
                    if not self._habits.reports_cache:
                        counts = _split(call, self._reads(call, estimated))
                    bills[call.host].append(BilledCall(number, reported, counts, call.cost))
        return bills

    def _compare_call(self, call: CallFigures, estimated: Estimated) -> ComparedSpend:
        if call.kind == "control":  # the proxy's own doing
            return ComparedSpend()
        reads = self._reads(call, estimated)
        own_reads = reads
        if reads > estimated.own_cache.most:  # some of it was another attempt's cache
            own_reads = self._habits.likely_reads(estimated.own_cache)
        value = self._spend(call, estimated.prompt, own_reads, estimated.output)
        if call.prompt_tokens and call.output_tokens is not None:
            known = ComparedSpend(value, value, value, borrowed=reads - own_reads)
        else:
            high = self._spend(call, estimated.most_prompt, own_reads, estimated.most_output)
            known = ComparedSpend(value=value, high=high, estimated=value.weighted)
        if call.kind == "broken":
            # The agent asked again, and that call stands for this one: the arm did not break it.
            return evolve(known, low=Spend(), value=Spend())
        return known

    def _reads(self, call: CallFigures, estimated: Estimated) -> float:
        """The provider's count, or lacking one, the likeliest."""
        if call.prompt_tokens and self._habits.reports_cache:
            return call.cache_read_tokens or 0
        return self._habits.likely_reads(estimated.own_cache)

    def _spend(self, call: CallFigures, prompt: float, reads: float, output: float) -> Spend:
        # What counts as fresh here, but was billed as a cache read or not at all.
        not_billed_as_fresh = (call.cache_read_tokens or 0) if call.prompt_tokens else prompt
        newly_fresh = max(0, not_billed_as_fresh - reads)
        # Where fresh text is billed as a cache write, so would these tokens have been.
        writes = call.cache_creation_tokens + self._write_shares[call.has_cache_marks] * newly_fresh
        counts = (max(0, prompt - reads - writes), reads, writes, output)
        prices = self._prices.get(call.host) or next(iter(self._prices.values()), None)
        return Spend(*counts, prices.cost(counts) if prices else None)


def _split(call: CallFigures, reads: float) -> Counts:
    writes = call.cache_creation_tokens
    fresh = max(0, (call.prompt_tokens or 0) - reads - writes)
    return fresh, reads, writes, call.output_tokens or 0


def _write_shares(attempts: Sequence[Sequence[CallFigures]]) -> dict[bool, float]:
    """The part of fresh text that is billed as a write, in requests with and without marks."""
    written, fresh = {False: 0, True: 0}, {False: 0, True: 0}
    for calls in attempts:
        for call in calls:
            if call.prompt_tokens:
                written[call.has_cache_marks] += call.cache_creation_tokens
                fresh[call.has_cache_marks] += call.prompt_tokens - (call.cache_read_tokens or 0)
    shares = {False: 0.0, True: 1.0}  # where no call tells
    for has_marks, tokens in fresh.items():
        if tokens:
            shares[has_marks] = written[has_marks] / tokens
    return shares
