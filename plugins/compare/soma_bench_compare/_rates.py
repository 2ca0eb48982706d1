"""One price list for all the calls of a comparison, so that no arm gains by when it was run."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from attrs import evolve, frozen

from soma_bench import ArmRecord, Settings, Usage, options
from soma_bench.metering import CACHED_WEIGHT, OUTPUT_WEIGHT
from soma_bench.prices import Pricing

Counts = tuple[float, float, float, float]
"""One call's input, cache reads, cache writes and output."""
Rates = tuple[float, ...]
"""Dollars for a token of each of those kinds, and for the call itself."""

_ONE_TOKEN_OF_EACH_KIND = (
    Usage(input_tokens=1),
    Usage(cache_read_tokens=1),
    Usage(cache_creation_tokens=1),
    Usage(output_tokens=1),
)
_USUAL_PROPORTIONS: Rates = (1, CACHED_WEIGHT, 1.25, OUTPUT_WEIGHT, 0)
# Some models cost more for each token once the prompt is longer than one of these.
_TIERS = (32_000, 128_000, 200_000, 256_000, 272_000)
_TIER_COUNT = len(_TIERS) + 1
# How much the fit cares that all attempts had one level of prices, and that it stays near the
# proportions that it was given. Both decide only what the bills leave open.
_SAME_LEVEL = 1e-3
_NEAR_GIVEN = 1e-6


def given_prices(setup: ArmRecord) -> str | None:
    """The arm's `--prices`, if it had any."""
    return setup.settings.get(options.PRICES.name)


def list_pricing(model: str | None, endpoint: str | None, prices: str | None) -> Pricing:
    """The prices that a stored arm was given, or else the list prices at its endpoint's host."""
    pricing = Pricing.of(Settings().override({options.PRICES: prices}), model)
    return evolve(pricing, base_url=f"https://{endpoint}/" if endpoint else None)


def miners_pricing(setup: ArmRecord) -> Pricing:
    """The same for the arm's `--miner-model`."""
    settings = Settings(setup.settings).override({options.MODEL: setup.model})
    url = settings[options.MINER_BASE_URL] or setup.endpoint_url
    return evolve(Pricing.of_miner(settings), base_url=url)


class BilledCall(NamedTuple):
    """One call whose tokens and cost are both known."""

    attempt: int
    """A number that the calls of one attempt share."""
    reported: Counts
    counts: Counts
    """The same, but with cache reads estimated if the server reports none."""
    cost: float


@frozen
class PriceList:
    """The rates of one host, for each tier of prompt length."""

    by_tier: Sequence[Rates]
    unpriced: Sequence[int] = ()
    """The kinds of token, by their place in `Counts`, that neither a bill nor the list prices."""

    @classmethod
    def of(cls, bills: Sequence[BilledCall], pricing: Pricing) -> PriceList:
        """The run's own prices if they explain every bill, else those that explain them best."""
        listed = _listed_rates(pricing)
        if listed and all(math.isclose(_cost(listed, b.reported), b.cost) for b in bills):
            return cls([listed] * _TIER_COUNT)
        paid = [bill for bill in bills if bill.cost]
        if not paid:
            return cls([(0.0,) * len(_USUAL_PROPORTIONS)] * _TIER_COUNT)
        if listed and listed[0]:  # a list on which input is free gives no proportions
            return cls(_fit(paid, listed))
        kinds = range(len(_ONE_TOKEN_OF_EACH_KIND))
        unseen = [kind for kind in kinds if not any(bill.counts[kind] for bill in paid)]
        return cls(_fit(paid, _USUAL_PROPORTIONS), unseen)

    def cost(self, counts: Counts) -> float | None:
        """Dollars for one call; None if it has a kind of token with no price."""
        if self.unpriced and any(counts[kind] >= 1 for kind in self.unpriced):
            return None
        return _cost(self.by_tier[_tier(counts)], counts)


def _cost(rates: Rates, counts: Counts) -> float:
    return math.fsum(map(mul, rates, (*counts, 1)))


def _tier(counts: Counts) -> int:
    return bisect.bisect_left(_TIERS, round(counts[0] + counts[1] + counts[2]))


def _listed_rates(pricing: Pricing) -> Rates | None:
    rates = []
    for usage in _ONE_TOKEN_OF_EACH_KIND:
        cost = pricing.cost(usage)
        if cost is None:
            return None
        rates.append(cost)
    return (*rates, 0.0)  # no list has a price for the call itself


def _fit(bills: Sequence[BilledCall], given: Rates) -> list[Rates]:
    """By least squares. Each attempt may have its own level, since prices change by the hour.

    All tiers are fitted at once. Alone, one that only the baseline reached would keep its level.
    """
    import numpy
    from scipy.optimize import nnls

    # A row times the rates is the share of that call's bill which they explain: ideally 1.
    shares = numpy.array([[count / bill.cost for count in (*bill.counts, 1)] for bill in bills])
    unit = 1 / (shares @ given).mean()  # scales the unknowns to the size of `given`
    # Each tier has its own unknowns, and a call fills in only those of its tier.
    by_tier = numpy.zeros((len(bills), _TIER_COUNT, len(given)))
    by_tier[range(len(bills)), [_tier(bill.counts) for bill in bills]] = unit * shares
    rows = by_tier.reshape(len(bills), -1)

    # Less the mean of its attempt's rows, a row no longer depends on that attempt's level.
    _, attempt = numpy.unique([bill.attempt for bill in bills], return_inverse=True)
    sums = numpy.stack([numpy.bincount(attempt, column) for column in rows.T], axis=1)
    within_attempt = rows - (sums / numpy.bincount(attempt)[:, None])[attempt]

    weight = 1 / math.sqrt(len(bills))
    unknowns = rows.shape[1]
    # The first tier stays near the given rates, and each later one near the tier before it.
    steps = numpy.eye(unknowns) - numpy.eye(unknowns, k=-len(given))
    equations = [
        (weight * within_attempt, numpy.zeros(len(bills))),
        (rows.mean(axis=0, keepdims=True), numpy.ones(1)),
        (weight * _SAME_LEVEL * rows, numpy.full(len(bills), weight * _SAME_LEVEL)),
        (_NEAR_GIVEN * steps, _NEAR_GIVEN * numpy.pad(given, (0, unknowns - len(given)))),
    ]
    left = numpy.concatenate([coefficients for coefficients, _ in equations])
    right = numpy.concatenate([wanted for _, wanted in equations])
    rates, _ = nnls(left, right, maxiter=10_000)  # no rate may be negative
    rates *= unit / (rows @ rates).mean()
    return [tuple(tier) for tier in rates.reshape(-1, len(given)).tolist()]
