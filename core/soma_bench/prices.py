"""What a model call costs when the provider does not say."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from attrs import frozen

from soma_bench import options
from soma_bench._model.errors import UsageError
from soma_bench._model.results import Usage
from soma_bench._model.settings import Settings

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

__all__ = ["Pricing"]

_KINDS = ("input", "output", "cache_read", "cache_write")
# Ollama's tags and a file's name. The price list would take them for the hosted model.
_RUNS_LOCALLY = re.compile(r":(latest$|[\dx.]+[bm]\b)|gguf", re.IGNORECASE)


@frozen
class Pricing:
    """The user's own rates if given, else the list prices that `genai-prices` bundles."""

    model: str | None
    base_url: str | None = None
    rates: Mapping[str, float] | None = None
    """Dollars per million tokens, by kind."""
    at: datetime | None = None
    """When the list prices held, since some change by the hour. Default: now."""

    @classmethod
    def of(cls, settings: Settings, model: str | None = None) -> Pricing:
        text = settings[options.PRICES]
        rates = _parse_rates(text) if text else None
        return cls(model or settings[options.MODEL], settings[options.BASE_URL], rates)

    @property
    def known(self) -> bool:
        return self.cost(Usage(input_tokens=1)) is not None

    @property
    def context_window(self) -> int | None:
        """The model's window, if the price list has it."""
        listed = self._listed(Usage(input_tokens=1), 0)
        return listed.model.context_window if listed else None

    def cost(self, usage: Usage, *, hour_cache_tokens: int = 0) -> float | None:
        """Dollars for one call, or None. Price calls one by one: long prompts can cost more.

        `hour_cache_tokens` is the part of the cache writes that is kept for an hour.
        """
        if usage.total_tokens is None:
            return None
        if self.rates is not None:
            counts = (
                usage.input_tokens,
                usage.output_tokens,
                usage.cache_read_tokens,
                usage.cache_creation_tokens,
            )
            return sum(self.rates[k] * (n or 0) for k, n in zip(_KINDS, counts, strict=True)) / 1e6
        listed = self._listed(usage, hour_cache_tokens)
        return float(listed.total_price) if listed else None

    def _listed(self, usage: Usage, hour_cache_tokens: int) -> PriceCalculation | None:
        if not self.model or _RUNS_LOCALLY.search(self.model):
            return None
        import genai_prices

        hour = {"cache_write_1h_tokens": hour_cache_tokens} if hour_cache_tokens else {}
        tokens = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_creation_tokens,
            output_tokens=usage.output_tokens,
            **hour,
        )
        # An endpoint that the library does not know is taken to charge the model's list price.
        vendor, slash, bare = self.model.partition("/")
        guesses: list[tuple[str, dict[str, Any]]] = [(self.model, {})]
        if slash:
            guesses = [(self.model, {"provider_id": "openrouter"}), (bare, {"provider_id": vendor})]
        if self.base_url:
            guesses.insert(0, (self.model, {"provider_api_url": self.base_url}))
        for model, provider in guesses:
            try:
                listed: PriceCalculation = genai_prices.calc_price(
                    tokens, model, genai_request_timestamp=self.at, **provider
                )
                return listed
            except (LookupError, ValueError):
                continue
        return None


def _parse_rates(text: str) -> dict[str, float]:
    rates: dict[str, float] = {}
    for part in text.split(","):
        kind, _, number = (each.strip() for each in part.partition("="))
        try:
            rates[kind] = float(number)
        except ValueError:
            rates[kind] = math.nan
    usable = all(kind in _KINDS and 0 <= rate < math.inf for kind, rate in rates.items())
    if not usable or not {"input", "output"} <= rates.keys():
        raise UsageError(
            f"--prices is {text!r}; give dollars per million tokens as input=1,output=4, and "
            "cache_read and cache_write if they differ from input."
        )
    return dict.fromkeys(_KINDS, rates["input"]) | rates
