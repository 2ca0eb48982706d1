"""Tokens and cost as a comparison counts them.

No record here is ever changed. Two are not frozen only because they are made for every call of a
run, which freezing would make three times as slow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from attrs import define, evolve

from soma_bench import Result, Usage
from soma_bench.metering import miners_weight, weighted_tokens


class Bounds(NamedTuple):
    """An amount, between the least and the most that unknown usage could make it."""

    low: float
    value: float
    high: float

    @classmethod
    def exactly(cls, amount: float) -> Bounds:
        """For an amount with nothing unknown in it."""
        return cls(amount, amount, amount)

    def plus(self, amount: float) -> Bounds:
        """Each of the three raised by a known amount."""
        return Bounds(self.low + amount, self.value + amount, self.high + amount)

    def at_least(self, other: Bounds) -> Bounds:
        """Each of the three raised to the other's, where that is larger."""
        return Bounds(
            max(self.low, other.low), max(self.value, other.value), max(self.high, other.high)
        )


@define
class Spend:
    """Tokens by kind, which may be estimates, and their cost. A cost of None is unknown."""

    input: float = 0.0
    cache_read: float = 0.0
    cache_creation: float = 0.0
    output: float = 0.0
    cost: float | None = 0.0
    surcharge: float = 0.0
    """Weighted tokens that are added because a miner's model is dearer than the agent's."""

    @classmethod
    def billed(cls, usage: Usage) -> Spend | None:
        """None if the tokens are unknown."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        reads, writes = usage.cache_read_tokens or 0, usage.cache_creation_tokens or 0
        if min(usage.input_tokens, reads, writes, usage.output_tokens) < 0:
            return None
        return cls(usage.input_tokens, reads, writes, usage.output_tokens, usage.cost)

    @classmethod
    def billed_for(cls, result: Result) -> Spend | None:
        """The same for an attempt's agent and its miner's model together."""
        if not result.service_usage:
            return cls.billed(result.usage)
        agents, miners = cls.billed(result.usage), cls.billed(result.miner_usage)
        return agents.with_miners(miners) if agents and miners else None

    @classmethod
    def sum(cls, parts: Sequence[Spend]) -> Spend:
        """As adding them one by one, but without a record for each step."""
        costs = [each.cost for each in parts if each.cost is not None]
        return cls(
            sum([each.input for each in parts], 0.0),
            sum([each.cache_read for each in parts], 0.0),
            sum([each.cache_creation for each in parts], 0.0),
            sum([each.output for each in parts], 0.0),
            sum(costs, 0.0) if len(costs) == len(parts) else None,
            sum([each.surcharge for each in parts], 0.0),
        )

    def with_miners(self, own: Spend) -> Spend:
        """An agent's spend with that of its miner's model, which must not look cheaper than it is.

        Its cache writes count as input, since the SOMA network's formula would take them for free.
        """
        own = evolve(own, input=own.input + own.cache_creation, cache_creation=0.0)
        weight = miners_weight(own.weighted, own.cost, self.weighted, self.cost)
        return self + evolve(own, surcharge=weight - own.weighted)

    @property
    def total(self) -> float:
        """All tokens, whatever their kind."""
        return self.input + self.cache_read + self.cache_creation + self.output

    @property
    def weighted(self) -> float:
        """What stands for cost where there are no prices."""
        return self.network_weighted + self.cache_creation

    @property
    def network_weighted(self) -> float:
        """Cache writes have no term in the SOMA network's formula."""
        return weighted_tokens(self.input, self.cache_read, self.output) + self.surcharge

    def __add__(self, other: Spend) -> Spend:
        return Spend.sum([self, other])


@define
class ComparedSpend:
    """What one or more attempts themselves caused to be spent, with its bounds."""

    low: Spend = Spend()
    """With nothing for the calls that reported no usage."""
    value: Spend = Spend()
    """With an estimate for each whole reply among them."""
    high: Spend = Spend()
    """With an upper bound for each, and with the replies that broke off."""
    estimated: float = 0.0
    """Weighted tokens: the estimate for all the calls without usage."""
    borrowed: float = 0.0
    """Cache reads that are counted as fresh input."""
    reads_are_estimated: bool = False

    @classmethod
    def exactly(cls, spend: Spend) -> ComparedSpend:
        """For a spend with nothing estimated or borrowed in it."""
        return cls(low=spend, value=spend, high=spend)

    @classmethod
    def sum(cls, parts: Sequence[ComparedSpend]) -> ComparedSpend:
        """As `Spend.sum`."""
        low = value = high = Spend.sum([each.value for each in parts])
        if not all(each.low is each.value is each.high for each in parts):
            low = Spend.sum([each.low for each in parts])
            high = Spend.sum([each.high for each in parts])
        return cls(
            low=low,
            value=value,
            high=high,
            estimated=sum([each.estimated for each in parts], 0.0),
            borrowed=sum([each.borrowed for each in parts], 0.0),
            reads_are_estimated=any(each.reads_are_estimated for each in parts),
        )

    def with_miners(self, own: ComparedSpend) -> ComparedSpend:
        """As `Spend.with_miners`."""
        return evolve(
            self + own,
            low=self.low.with_miners(own.low),
            value=self.value.with_miners(own.value),
            high=self.high.with_miners(own.high),
        )

    @property
    def estimated_share(self) -> float:
        """The share of the weighted tokens that is an estimate."""
        if not self.estimated:
            return 0.0
        return self.estimated / (self.low.weighted + self.estimated)

    def __add__(self, other: ComparedSpend) -> ComparedSpend:
        return ComparedSpend.sum([self, other])
