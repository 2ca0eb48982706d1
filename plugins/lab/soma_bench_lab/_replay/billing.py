"""What the tokens of a replay cost: by the user's flags, or else as in the recording."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import evolve, field, frozen

from soma_bench import Settings, Usage
from soma_bench import options as core
from soma_bench.prices import Pricing
from soma_bench_lab._replay import least_squares
from soma_bench_lab._replay.baseline import Observed
from soma_bench_lab._replay.tokens import Tokens
from soma_bench_lab._sources.conversations import RecordedArm

_Bill = Sequence[tuple[Tokens, float]]
"""The tokens and the recorded cost of some calls."""
_TIER_TOKENS = 4000  # list prices rise with the prompt, at multiples of this
_TOLERANCE = 0.002
_MILLION = 1_000_000


@frozen
class Rates:
    """Prices one call after another, much faster than the price list does."""

    pricing: Pricing
    origin: str
    """Where they come from, in words."""
    factor: float = 1.0
    _by_tier: dict[int, list[float | None]] = field(factory=dict, init=False, eq=False)

    def cost(self, tokens: Tokens) -> float | None:
        """Dollars; None unless each kind of token in the call has a price."""
        tier = math.ceil(tokens.prompt / _TIER_TOKENS) or 1
        if tier not in self._by_tier:
            self._by_tier[tier] = self._of_one_token(tier * _TIER_TOKENS - _TIER_TOKENS // 2)
        total = 0.0
        for count, rate in zip(tokens, self._by_tier[tier], strict=True):
            if count and rate is None:
                return None
            total += count * (rate or 0)
        return total * self.factor

    def _of_one_token(self, size: int) -> list[float | None]:
        """For each kind, in a call whose prompt is of this size."""
        cost = self.pricing.cost
        fresh = cost(Usage(input_tokens=size))
        both = cost(Usage(input_tokens=size, output_tokens=size))
        output = None if fresh is None or both is None else both - fresh
        read, written = cost(Usage(cache_read_tokens=size)), cost(Usage(cache_creation_tokens=size))
        return [None if each is None else each / size for each in (fresh, read, written, output)]


class Prices:
    """Chooses the rates of each recorded model."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._given = Pricing.of(settings)  # refuses bad --prices before any work
        # A model in `.env` is for runs, and must not reprice a recording of another.
        self._has_model_flag = settings.origin(core.MODEL) == core.MODEL.flag

    def rates(
        self, model: str | None, arm: RecordedArm | None, observed: Sequence[Observed]
    ) -> Rates | None:
        """For the calls of one arm to one model. None if nothing gives a price."""
        if self._given.rates:
            return Rates(self._given, core.PRICES.flag)
        if self._has_model_flag and (self._given.known or self._given.model != model):
            return _listed(self._given)
        listed = _listed(Pricing.of(self._settings, model))
        bill = [(_tokens(each), each.cost) for each in observed if each.cost is not None]
        if arm and arm.prices:
            return _of_run(Pricing.of(self._settings.override({core.PRICES: arm.prices})), bill)
        # Logs of agents give a cost of 0 where they know no price.
        if bill and (arm or any(cost for _, cost in bill)):
            return _as_billed(listed, bill)
        if any(each.call.was_unpriced for each in observed):
            return None  # its run knew no price for that endpoint, which may charge anything
        return listed


def _listed(pricing: Pricing) -> Rates | None:
    return Rates(pricing, f"the list price of {pricing.model}") if pricing.known else None


def _of_run(pricing: Pricing, bill: _Bill) -> Rates:
    given = pricing.rates or {}
    text = ",".join(f"{kind}={rate:g}" for kind, rate in given.items())
    own = Rates(pricing, f"the run's {core.PRICES.flag} {text}")
    if not bill or _gives(own, bill):
        return own
    if _total(own, bill) is not None:
        return evolve(own, origin=f"{own.origin}, though its provider billed other amounts")
    # The first release charged the price of input for a kind that had none.
    filled = dict.fromkeys(Tokens._fields, given["input"]) | dict(given)
    as_input = evolve(own, pricing=evolve(pricing, rates=filled))
    return as_input if _gives(as_input, bill) else _as_billed(None, bill) or own


def _as_billed(listed: Rates | None, bill: _Bill) -> Rates | None:
    """Rates that give each recorded cost. Failing that, rates that give their sum."""
    if not any(cost for _, cost in bill):
        free = dict.fromkeys(Tokens._fields, 0.0)
        return Rates(Pricing(None, rates=free), "the recorded cost of 0")
    candidates = [each for each in (listed, _implied(bill)) if each]
    for each in candidates:
        if _gives(each, bill):
            return each
    for each in candidates:
        if total := _total(each, bill):
            factor = sum(cost for _, cost in bill) / total
            origin = f"{each.origin}, times {factor:.3g} to give the recorded total"
            return Rates(each.pricing, origin, factor)
    return None


def _implied(bill: _Bill) -> Rates | None:
    kinds = [kind for kind in Tokens._fields if any(getattr(each, kind) for each, _ in bill)]
    rows = [[*(getattr(each, kind) for kind in kinds), cost * _MILLION] for each, cost in bill]
    solved = least_squares.solve(rows)
    if solved is None:
        return None
    rates = {kind: round(rate, 6) + 0.0 for kind, rate in zip(kinds, solved, strict=True)}
    if min(rates.values()) < 0:
        return None
    text = ",".join(f"{kind}={rate:.4g}" for kind, rate in rates.items())
    return Rates(Pricing(None, rates=rates), f"the prices that the recorded costs imply ({text})")


def _gives(rates: Rates, bill: _Bill) -> bool:
    costs = ((rates.cost(tokens), recorded) for tokens, recorded in bill)
    gap = sum(math.inf if cost is None else abs(cost - recorded) for cost, recorded in costs)
    return gap <= _TOLERANCE * sum(cost for _, cost in bill)


def _total(rates: Rates, bill: _Bill) -> float | None:
    costs = [rates.cost(tokens) for tokens, _ in bill]
    return None if None in costs else sum(filter(None, costs))


def _tokens(observed: Observed) -> Tokens:
    read, written = observed.read or 0, observed.written or 0
    output = observed.call.recorded_output or 0
    return Tokens(observed.prompt - read - written, read, written, output)
