"""From estimated tokens to what a provider would have billed."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from soma_bench import Usage
from soma_bench.metering import weighted_tokens
from soma_bench.prices import Pricing
from soma_bench_lab.cache import Charge


@frozen
class Scale:
    """provider's tokens = factor * estimate + overhead.

    The overhead is whatever the provider adds to each prompt, such as its own rendering of tool
    schemas. No miner can save it, so it must not inflate the factor.
    """

    factor: float = 1.0
    overhead: float = 0.0

    @classmethod
    def fit(cls, pairs: Sequence[tuple[int, int]]) -> Scale:
        """The line through the smallest prompt and the mean of (estimate, recorded) pairs."""
        if not pairs:
            return cls()
        estimated, recorded = (sum(side) for side in zip(*pairs, strict=True))
        least, least_recorded = min(pairs)
        ratio = recorded / max(estimated, 1)
        growth = estimated - least * len(pairs)
        factor = (recorded - least_recorded * len(pairs)) / growth if growth else ratio
        if not ratio / 4 <= factor <= ratio * 4:
            return cls(ratio)
        return cls(factor, least_recorded - factor * least)

    def prefix(self, tokens: int) -> int:
        return max(round(self.factor * tokens + self.overhead), 0) if tokens else 0


@frozen(kw_only=True)
class Bill:
    input_tokens: int = 0
    """Neither read from the cache nor, where writing has a price, written to it."""
    cache_read_tokens: int = 0
    cache_creation_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @classmethod
    def of(cls, charge: Charge, output: int, scale: Scale, pricing: Pricing | None) -> Bill:
        read, cached = scale.prefix(charge.read), scale.prefix(charge.read + charge.written)
        fresh, written = scale.prefix(charge.prompt) - cached, cached - read
        usage = Usage(
            input_tokens=fresh,
            cache_read_tokens=read,
            cache_creation_tokens=written,
            output_tokens=output,
        )
        return cls(
            input_tokens=fresh,
            cache_read_tokens=read,
            cache_creation_tokens=written,
            output_tokens=output,
            cost=pricing.cost(usage) if pricing else None,
        )

    @property
    def raw_tokens(self) -> int:
        """All prompt tokens."""
        return self.input_tokens + self.cache_read_tokens + self.cache_creation_tokens

    @property
    def weighted_tokens(self) -> float:
        uncached = self.input_tokens + self.cache_creation_tokens
        return round(weighted_tokens(uncached, self.cache_read_tokens, self.output_tokens), 1)

    def __add__(self, other: Bill) -> Bill:
        return Bill(
            input_tokens=self.input_tokens + other.input_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_creation_tokens=self.cache_creation_tokens + other.cache_creation_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )
