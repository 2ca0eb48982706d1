"""What a model call costs when the provider does not say."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.option import Option
from soma_bench._model.settings import Settings
from soma_bench._model.usage import Usage
from soma_bench._providers import price_list

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

__all__ = ["EXAMPLE_PRICES", "EXAMPLE_RATES", "Pricing"]

EXAMPLE_RATES = "input=1,output=4,cache_read=0.1,cache_write=1.25"
EXAMPLE_PRICES = f"--prices {EXAMPLE_RATES}"

_KINDS = ("input", "output", "cache_read", "cache_write")
_DEAREST_WRITE = 2  # times the input price


@frozen
class Pricing:
    """The user's own rates if given, else the list prices that `genai-prices` bundles.

    With a `base_url`, only that provider's list counts: another host may charge anything.
    """

    model: str | None
    base_url: str | None = None
    rates: Mapping[str, float] | None = None
    """Dollars per million tokens, by kind."""
    at: datetime | None = None
    """When the list prices held, since some change by the hour. Default: now."""

    @classmethod
    def of(cls, settings: Settings, model: str | None = None) -> Pricing:
        """With the rates of `--prices`, for this model or else the run's."""
        return cls(model or settings[options.MODEL], None, _rates(settings, options.PRICES))

    @classmethod
    def of_miner(cls, settings: Settings) -> Pricing:
        """For `--miner-model`. It has `--prices` only if it is the agent's, at its endpoint."""
        model, url = settings[options.MINER_MODEL], settings[options.MINER_BASE_URL]
        rates = _rates(settings, options.MINER_PRICES)
        if rates is None and model == settings[options.MODEL] and not url:
            rates = _rates(settings, options.PRICES)
        return cls(model, None, rates)

    @property
    def known(self) -> bool:
        """Whether the model has a price at all."""
        return self.cost(Usage(input_tokens=1)) is not None

    @property
    def context_window(self) -> int | None:
        """The model's window, if the price list has it."""
        # Unlike its price, a model's window is much the same at any host.
        usage = Usage(input_tokens=1)
        listed = self._listed(usage, 0) or evolve(self, base_url=None)._listed(usage, 0)
        return listed.model.context_window if listed else None

    def cost(self, usage: Usage, *, hour_cache_tokens: int = 0) -> float | None:
        """Dollars for one call; None unless each kind of token in it has a price.

        Price calls one by one: long prompts can cost more. `hour_cache_tokens` is the part of the
        cache writes that is kept for an hour.
        """
        if usage.total_tokens is None:
            return None
        counts = (
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_creation_tokens,
        )
        used = {kind: count for kind, count in zip(_KINDS, counts, strict=True) if count}
        if self.rates is not None:
            if not used.keys() <= self.rates.keys():
                return None
            return sum(self.rates[kind] * count for kind, count in used.items()) / 1e6
        listed = self._listed(usage, hour_cache_tokens)
        # The library would charge the input price for a kind that its list lacks.
        if listed is None or any(_lacks_price(listed, kind) for kind in used):
            return None
        return float(listed.total_price)

    def most(self, usage: Usage) -> float | None:
        """What a budget charges: the cost, or a bound on it where the cache has no price."""
        if (cost := self.cost(usage)) is not None or usage.total_tokens is None:
            return cost
        reads, writes = usage.cache_read_tokens or 0, usage.cache_creation_tokens or 0
        as_input = (usage.input_tokens or 0) + reads + _DEAREST_WRITE * writes
        return self.cost(Usage(input_tokens=as_input, output_tokens=usage.output_tokens))

    def _listed(self, usage: Usage, hour_cache_tokens: int) -> PriceCalculation | None:
        if not self.model:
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
        for model, provider in _existing_listings(self.model, self.base_url):
            try:
                listed: PriceCalculation = genai_prices.calc_price(
                    tokens, model, genai_request_timestamp=self.at, **provider
                )
                return listed
            except (LookupError, ValueError):
                continue
        return None


@functools.cache
def _existing_listings(model: str, base_url: str | None) -> list[tuple[str, dict[str, Any]]]:
    """The library searches its whole list again each time that it is asked for a missing name."""
    import genai_prices

    found = []
    for name, provider in price_list.listings(model, base_url):
        try:
            genai_prices.calc_price(genai_prices.Usage(), name, **provider)
        except LookupError:
            continue
        except ValueError:  # it is listed, and another call may have a price
            pass
        found.append((name, provider))
    return found


def _lacks_price(listed: PriceCalculation, kind: str) -> bool:
    is_free = not listed.total_price
    return not is_free and getattr(listed.model_price, f"{kind}_mtok", None) is None


def _rates(settings: Settings, option: Option[str | None]) -> dict[str, float] | None:
    text = settings[option]
    if not text:
        return None
    rates: dict[str, float] = {}
    for part in text.split(","):
        kind, _, number = (each.strip() for each in part.partition("="))
        try:
            rates[kind] = float(number)
        except ValueError:
            rates[kind] = math.nan  # which is refused below
    usable = all(kind in _KINDS and 0 <= rate < math.inf for kind, rate in rates.items())
    if not usable or not {"input", "output"} <= rates.keys():
        raise UsageError(
            f"{option.flag} is {text!r}; give dollars per million tokens, as in "
            f"{option.flag} {EXAMPLE_RATES}."
        )
    return rates
