"""One price list for all the calls of a comparison, so that no arm gains by when it was run."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from operator import mul

from attrs import frozen

from soma_bench import Usage
from soma_bench.metering import CACHED_WEIGHT, OUTPUT_WEIGHT
from soma_bench.prices import Pricing

Counts = tuple[float, float, float, float]
"""One call's input, cache reads, cache writes and output."""
Rates = tuple[float, ...]
"""Dollars for a token of each of those kinds, and for the call itself."""

_KINDS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_USUAL_PROPORTIONS: Rates = (1, CACHED_WEIGHT, 1.25, OUTPUT_WEIGHT, 0)
# Some models cost more for each token once the prompt is longer than one of these.
_TIERS = (32_000, 128_000, 200_000, 256_000, 272_000)
# How much the fit cares that all attempts had one level of prices, and that it stays near the
# proportions that it was given. Both decide only what the bills leave open.
_SAME_LEVEL, _NEAR_GIVEN = 1e-3, 1e-6


@frozen
class Bill:
    """One call whose tokens and cost are both known."""

    attempt: int
    reported: Counts
    counts: Counts
    """The same, but with cache reads estimated if the server reports none."""
    cost: float


@frozen
class PriceList:
    by_tier: Sequence[Rates]
    unpriced: Sequence[int] = ()
    """The kinds of token, by their place in `Counts`, that neither a bill nor the list prices."""

    @classmethod
    def of(cls, bills: Sequence[Bill], pricing: Pricing) -> PriceList:
        """The run's own prices if they explain every bill, else those that explain them best."""
        listed = _listed_rates(pricing)
        if listed and all(math.isclose(_cost(listed, b.reported), b.cost) for b in bills):
            return cls([listed] * (len(_TIERS) + 1))
        paid = [bill for bill in bills if bill.cost]
        if not paid:
            return cls([(0.0,) * len(_USUAL_PROPORTIONS)] * (len(_TIERS) + 1))
        if listed and listed[0]:
            return cls(_fit(paid, listed))
        unseen = [kind for kind in range(len(_KINDS)) if not any(b.counts[kind] for b in paid)]
        return cls(_fit(paid, _USUAL_PROPORTIONS), unseen)

    def cost(self, counts: Counts) -> float | None:
        if any(counts[kind] >= 1 for kind in self.unpriced):
            return None
        return _cost(self.by_tier[_tier(counts)], counts)


def _cost(rates: Rates, counts: Counts) -> float:
    return math.fsum(map(mul, rates, (*counts, 1)))


def _tier(counts: Counts) -> int:
    return bisect.bisect_left(_TIERS, round(sum(counts[:3])))


def _listed_rates(pricing: Pricing) -> Rates | None:
    costs = [pricing.cost(Usage(**{kind: 1})) for kind in _KINDS]
    return None if None in costs else (*(cost or 0.0 for cost in costs), 0.0)


def _fit(bills: Sequence[Bill], given: Rates) -> list[Rates]:
    """By least squares. Each attempt may have its own level, since prices change by the hour.

    All tiers are fitted at once. Alone, one that only the baseline reached would keep its level.
    """
    import numpy
    from scipy.optimize import nnls

    # A row times the rates is the share of that call's bill which they explain: ideally 1.
    shares = numpy.array([[count / bill.cost for count in (*bill.counts, 1)] for bill in bills])
    unit = 1 / (shares @ given).mean()
    by_tier = numpy.zeros((len(bills), len(_TIERS) + 1, len(given)))
    by_tier[range(len(bills)), [_tier(bill.counts) for bill in bills]] = unit * shares
    rows = by_tier.reshape(len(bills), -1)
    _, attempt = numpy.unique([bill.attempt for bill in bills], return_inverse=True)
    sums = numpy.stack([numpy.bincount(attempt, column) for column in rows.T], axis=1)
    within_attempt = rows - (sums / numpy.bincount(attempt)[:, None])[attempt]
    each, unknowns = 1 / math.sqrt(len(bills)), rows.shape[1]
    # The first tier stays near the given rates, and each later one near the tier before it.
    steps = numpy.eye(unknowns) - numpy.eye(unknowns, k=-len(given))
    equations = [
        (each * within_attempt, numpy.zeros(len(bills))),
        (rows.mean(axis=0, keepdims=True), numpy.ones(1)),
        (each * _SAME_LEVEL * rows, numpy.full(len(bills), each * _SAME_LEVEL)),
        (_NEAR_GIVEN * steps, _NEAR_GIVEN * numpy.pad(given, (0, unknowns - len(given)))),
    ]
    left, right = (numpy.concatenate(side) for side in zip(*equations, strict=True))
    rates = nnls(left, right, maxiter=10_000)[0]
    rates *= unit / (rows @ rates).mean()
    return [tuple(tier) for tier in rates.reshape(-1, len(given)).tolist()]
