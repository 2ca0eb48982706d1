"""From what was billed to what each attempt itself caused.

Cache that another attempt filled is priced as fresh, calls without usage get an estimate and
bounds, and one price list serves all. The test of it is that equal arms come out equal.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from attrs import evolve

from soma_bench import CallFigures, Result, Run, Settings, UsageError
from soma_bench.metering import Estimated, Habits, estimate, figures_of_recording
from soma_bench.prices import Pricing
from soma_bench_compare._rates import Bill, Counts, PriceList
from soma_bench_compare._sides import Side
from soma_bench_compare._spend import Compared, Spend


def add_compared(sides: Sequence[Side]) -> None:
    """Fill in `Side.calls` and `Side.compared`. Arms on one endpoint and model are read alike."""
    groups: defaultdict[object, list[Side]] = defaultdict(list)
    for side in sides:
        side.calls = [_calls_of(run, result) for run, result in side.rows]
        prices = side.record.get("settings", {}).get("prices")
        groups[tuple(side.models), side.record.get("endpoint"), prices].append(side)
    for group in groups.values():
        terms = _Terms([calls for side in group for calls in side.calls], _pricing(group))
        for side in group:
            side.compared = [
                terms.compare(calls) if calls else _as_billed(result)
                for calls, result in zip(side.calls, side.results, strict=True)
            ]


def _calls_of(run: Run, result: Result) -> Sequence[CallFigures]:
    """Nothing if the row is older than its figures, and its recording is not whole."""
    if result.calls or not result.usage.calls or result.attempt_dir is None:
        return result.calls
    with contextlib.suppress(UsageError, OSError):  # the scorecard says that they are missing
        calls = figures_of_recording(run.attempt_folder(result))
        if len(calls) == result.usage.calls:
            return calls
    return ()


def _as_billed(result: Result) -> Compared | None:
    spend = Spend.billed(result.usage)
    return Compared.exactly(spend) if spend else None


def _pricing(group: Sequence[Side]) -> Pricing:
    """As on the day and hour that the first of these runs began."""
    record: Mapping[str, Any] = group[0].record
    given = Settings({"prices": record.get("settings", {}).get("prices")})
    starts = (
        start
        for side in group
        for run, _ in side.rows[:1]
        for start in run.record.get("starts", ())
    )
    first = min((start["at"] for start in starts), default=None)
    return evolve(
        Pricing.of(given, record.get("model")),
        base_url=record.get("endpoint") and f"https://{record['endpoint']}/",
        at=datetime.fromisoformat(first) if first else None,
    )


class _Terms:
    """How one endpoint counts and charges for one model, as all its calls together show."""

    def __init__(self, attempts: Sequence[Sequence[CallFigures]], pricing: Pricing) -> None:
        self._habits = Habits.of(attempts)
        self._counts_tokens = any(call.prompt_tokens for calls in attempts for call in calls)
        self._write_shares = _write_shares(attempts)
        bills: defaultdict[str | None, list[Bill]] = defaultdict(list)
        for number, calls in enumerate(attempts):
            for call, estimated in zip(calls, estimate(calls, self._habits), strict=True):
                if call.cost is not None and call.prompt_tokens and call.output_tokens is not None:
                    reported = _split(call, call.cache_read_tokens or 0)
                    counts = _split(call, self._reads(call, estimated))
                    bills[call.host].append(Bill(number, reported, counts, call.cost))
        # The host that served most comes first: it also prices a call whose host is unknown.
        by_use = sorted(bills, key=lambda host: -len(bills[host]))
        self._prices = {host: PriceList.of(bills[host], pricing) for host in by_use}

    def compare(self, calls: Sequence[CallFigures]) -> Compared | None:
        """None if no call at all reported usage, which leaves nothing to estimate from."""
        if not self._counts_tokens:
            return None
        estimates = estimate(calls, self._habits)
        parts = (self._compare_call(*each) for each in zip(calls, estimates, strict=True))
        total = sum(parts, Compared())
        return evolve(total, reads_are_estimated=not self._habits.reports_cache)

    def _compare_call(self, call: CallFigures, estimated: Estimated) -> Compared:
        if call.kind == "control":  # the proxy's own doing
            return Compared()
        reads = self._reads(call, estimated)
        own_reads = reads
        if reads > estimated.own_cache.most:
            own_reads = self._habits.likely_reads(estimated.own_cache)
        value = self._spend(call, estimated.prompt, own_reads, estimated.output)
        if call.prompt_tokens and call.output_tokens is not None:
            known = Compared(low=value, value=value, high=value, borrowed=reads - own_reads)
        else:
            high = self._spend(call, estimated.most_prompt, own_reads, estimated.most_output)
            known = Compared(value=value, high=high, estimated=value.weighted)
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
        # Where fresh text is billed as a cache write, so would these tokens have been.
        unbilled = (call.cache_read_tokens or 0) - reads if call.prompt_tokens else prompt - reads
        writes = call.cache_creation_tokens + self._write_shares[call.has_cache_marks] * max(
            0, unbilled
        )
        counts = (max(0, prompt - reads - writes), reads, writes, output)
        prices = self._prices.get(call.host) or next(iter(self._prices.values()), None)
        return Spend(*counts, cost=prices.cost(counts) if prices else None)


def _split(call: CallFigures, reads: float) -> Counts:
    writes = call.cache_creation_tokens
    fresh = max(0, (call.prompt_tokens or 0) - reads - writes)
    return fresh, reads, writes, call.output_tokens or 0


def _write_shares(attempts: Sequence[Sequence[CallFigures]]) -> dict[bool, float]:
    """The part of fresh text that is billed as a write, in requests with and without marks."""
    written, fresh = Counter[bool](), Counter[bool]()
    for calls in attempts:
        for call in calls:
            if call.prompt_tokens:
                written[call.has_cache_marks] += call.cache_creation_tokens
                fresh[call.has_cache_marks] += call.prompt_tokens - (call.cache_read_tokens or 0)
    return {
        marked: written[marked] / fresh[marked] if fresh[marked] else float(marked)
        for marked in (False, True)
    }
