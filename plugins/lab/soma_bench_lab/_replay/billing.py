"""From estimated tokens to what a provider would have billed."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from soma_bench import Settings, Usage
from soma_bench import options as core
from soma_bench.prices import Pricing
from soma_bench_lab._replay.cache import Charge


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
        factor = ratio
        if growth := estimated - least * len(pairs):
            factor = (recorded - least_recorded * len(pairs)) / growth
        # Prompts of nearly one size give a slope that means nothing.
        if not ratio / 4 <= factor <= ratio * 4:
            return cls(ratio)
        return cls(factor, least_recorded - factor * least)

    def usage(self, charge: Charge, output_tokens: int) -> Usage:
        """One call in the provider's tokens, with no cost yet."""
        read = self._prefix(charge.read)
        cached = self._prefix(charge.read + charge.written)
        return Usage(
            input_tokens=self._prefix(charge.prompt) - cached,
            cache_read_tokens=read,
            cache_creation_tokens=cached - read,
            output_tokens=output_tokens,
            cost=None,
        )

    def _prefix(self, tokens: int) -> int:
        """The overhead comes first in a prompt, so any prefix that is not empty holds it."""
        if not tokens:
            return 0
        return max(round(self.factor * tokens + self.overhead), 0)


class Prices:
    """Chooses the price of each call: the user's flags, else the recorded model's list price."""

    def __init__(self, settings: Settings) -> None:
        Pricing.of(settings)  # refuses bad --prices before any work
        self.used: set[str] = set()
        """Where the prices have come from so far, in words."""
        self._settings = settings
        # A model in `.env` is for runs, and must not reprice a recording of another.
        self._has_model_flag = settings.origin(core.MODEL) == core.MODEL.flag
        self._by_model: dict[str | None, Pricing | None] = {}

    def cost(self, usage: Usage, model: str | None, *, was_unpriced: bool) -> float | None:
        """Dollars for one call to the recorded model; None if there is no price."""
        # Its run knew no price for that endpoint, which may charge anything.
        if was_unpriced and not (self._has_model_flag or self._settings[core.PRICES]):
            return None
        if model not in self._by_model:
            self._by_model[model] = self._look_up(model)
        pricing = self._by_model[model]
        return pricing.cost(usage) if pricing else None

    def _look_up(self, recorded_model: str | None) -> Pricing | None:
        pricing = Pricing.of(self._settings, None if self._has_model_flag else recorded_model)
        if not pricing.known:
            return None
        if pricing.rates:
            self.used.add(core.PRICES.flag)
        else:
            self.used.add(f"the list price of {pricing.model}")
        return pricing
