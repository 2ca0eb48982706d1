"""From a prompt's estimated tokens to those that a provider would have billed."""

from __future__ import annotations

from typing import NamedTuple

from attrs import evolve, frozen

from soma_bench.metering import weighted_tokens
from soma_bench_lab._replay.baseline import BaselineCall
from soma_bench_lab._replay.cache import CacheModel, Charge
from soma_bench_lab._replay.scale import Scale


class Tokens(NamedTuple):
    """The kinds do not overlap, and are named as in `--prices`. Expected values are not whole."""

    input: float = 0
    cache_read: float = 0
    cache_write: float = 0
    output: float = 0

    @property
    def prompt(self) -> float:
        """Input, whether cached or not."""
        return self.input + self.cache_read + self.cache_write

    @property
    def weighted(self) -> float:
        """Writes count as uncached input."""
        return weighted_tokens(self.input + self.cache_write, self.cache_read, self.output)


@frozen
class Biller:
    """How the provider of one model counts and caches the calls of one conversation."""

    scale: Scale = Scale()
    cache: CacheModel = CacheModel()
    output_factor: float | None = None
    """For output that was not recorded. Hidden reasoning puts it above the scale's factor."""

    def tokens(self, charge: Charge, call: BaselineCall) -> Tokens:
        """What it bills on average: each call bears its share of the misses."""
        cache = self.cache
        scale = self.scale if call.has_overhead else evolve(self.scale, overhead=0)
        prompt = scale.of(charge.prompt)
        bills_writes = call.uses_markers if cache.bills_writes is None else cache.bills_writes
        if call.is_first:
            read = cache.first_call_share * prompt
        else:
            reusable = call.reusable(charge, bills_writes=bills_writes)
            read = min(cache.whole_blocks(scale.of(reusable)), prompt) * (1 - cache.miss_rate)
        written = 0.0
        if bills_writes:
            written = max(min(cache.whole_blocks(scale.of(charge.kept)), prompt) - read, 0)
        output: float | None = call.recorded_output
        if output is None:
            output = call.estimated_output * (self.output_factor or scale.factor)
        return Tokens(prompt - read - written, read, written, output)
