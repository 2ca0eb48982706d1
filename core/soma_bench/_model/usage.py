"""What model calls used: tokens and money."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

from attrs import asdict, frozen

Number = TypeVar("Number", int, float)

MINER_MODEL = "model"
"""The service by which a miner calls `--miner-model`."""


def _plus(a: Number | None, b: Number | None) -> Number | None:
    return None if a is None or b is None else a + b


@frozen(kw_only=True)
class Usage:
    """Tokens and money. The four kinds of token do not overlap. None is unknown, never free."""

    input_tokens: int | None = 0
    """Prompt tokens that were neither read from the cache nor written to it."""
    cache_read_tokens: int | None = 0
    """Also None if the server never reports them. They are then part of `input_tokens`."""
    cache_creation_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0.0
    """US dollars."""
    calls: int = 0
    """Calls that the provider accepted."""
    failed_calls: int = 0
    """Calls that it refused or never got, which cost nothing."""
    unknown_calls: int = 0
    """Accepted calls that reported no usage."""
    known_tokens: int = 0
    """All tokens of the calls that did report: a lower bound when the counts are None."""
    known_cost: float = 0.0
    """Likewise for `cost`."""
    estimated_tokens: int = 0
    """The most that the unknown calls are taken to add to `known_tokens`. Budgets charge it."""
    estimated_cost: float = 0.0
    """Likewise for `known_cost`."""

    @classmethod
    def unknown(cls, calls: int = 1) -> Usage:
        """Of calls that reported no usage."""
        return cls(
            input_tokens=None,
            cache_read_tokens=None,
            cache_creation_tokens=None,
            output_tokens=None,
            cost=None,
            calls=calls,
            unknown_calls=calls,
        )

    @property
    def prompt_tokens(self) -> int | None:
        """Input, whether cached or not."""
        uncached = _plus(self.input_tokens, self.cache_creation_tokens)
        return _plus(uncached, self.cache_read_tokens or 0)

    @property
    def total_tokens(self) -> int | None:
        """Input and output."""
        return _plus(self.prompt_tokens, self.output_tokens)

    def with_cost_of(self, services: Iterable[ServiceUsage]) -> Usage:
        """With the money, but not the tokens or calls, of a miner's services."""
        parts = (each.as_usage() for each in services)
        return sum((Usage(cost=each.cost, known_cost=each.known_cost) for each in parts), self)

    def with_services(self, services: Iterable[ServiceUsage]) -> Usage:
        """With that money, and also with the tokens and calls of the miner's model."""
        return sum((each.as_usage() for each in services), self)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            input_tokens=_plus(self.input_tokens, other.input_tokens),
            cache_read_tokens=_cache_reads(self, other),
            cache_creation_tokens=_plus(self.cache_creation_tokens, other.cache_creation_tokens),
            output_tokens=_plus(self.output_tokens, other.output_tokens),
            cost=_plus(self.cost, other.cost),
            calls=self.calls + other.calls,
            failed_calls=self.failed_calls + other.failed_calls,
            unknown_calls=self.unknown_calls + other.unknown_calls,
            known_tokens=self.known_tokens + other.known_tokens,
            known_cost=self.known_cost + other.known_cost,
            estimated_tokens=self.estimated_tokens + other.estimated_tokens,
            estimated_cost=self.estimated_cost + other.estimated_cost,
        )


def _cache_reads(a: Usage, b: Usage) -> int | None:
    """Many servers leave the count out when it is 0, so one call that has it settles the rest."""
    if a.input_tokens is None or b.input_tokens is None:
        return None
    reads = [each.cache_read_tokens for each in (a, b) if each.prompt_tokens]
    if reads and all(count is None for count in reads):
        return None
    return sum(count or 0 for count in reads)


@frozen(kw_only=True)
class ServiceUsage:
    """The calls that a miner made to one service and got an answer to."""

    calls: int = 0
    input_tokens: int | None = 0
    """Jev's are always known."""
    cost: float | None = 0.0
    """US dollars; None if a reply did not say."""

    def as_usage(self) -> Usage:
        """What it adds to an arm's figures. Jev's tokens are of another kind, so only money."""
        return Usage(cost=self.cost, known_cost=self.cost or 0.0)

    def __add__(self, other: ServiceUsage) -> ServiceUsage:
        return ServiceUsage(
            calls=self.calls + other.calls,
            input_tokens=_plus(self.input_tokens, other.input_tokens),
            cost=_plus(self.cost, other.cost),
        )


@frozen(kw_only=True)
class ModelUsage(ServiceUsage):
    """The calls that a compressor made to `--miner-model`. Each field is that of `Usage`."""

    cache_read_tokens: int | None = 0
    cache_creation_tokens: int | None = 0
    output_tokens: int | None = 0
    failed_calls: int = 0
    unknown_calls: int = 0
    known_tokens: int = 0
    known_cost: float = 0.0
    estimated_tokens: int = 0
    estimated_cost: float = 0.0

    @classmethod
    def of(cls, usage: Usage) -> ModelUsage:
        """For what the meter counted."""
        return cls(**asdict(usage))

    def as_usage(self) -> Usage:
        """All of it."""
        return Usage(**asdict(self))

    def __add__(self, other: ServiceUsage) -> ModelUsage:
        return ModelUsage.of(self.as_usage() + other.as_usage())


def add_services(parts: Iterable[Mapping[str, ServiceUsage]]) -> dict[str, ServiceUsage]:
    """The sum of several attempts' `service_usage`."""
    totals: dict[str, ServiceUsage] = {}
    for part in parts:
        for name, used in part.items():
            totals[name] = totals[name] + used if name in totals else used
    return totals


@frozen(kw_only=True)
class CallFigures:
    """What a comparison needs of one accepted model call. Sizes are bytes of JSON."""

    prompt_tokens: int | None
    cache_read_tokens: int | None
    cache_creation_tokens: int
    output_tokens: int | None
    cost: float | None
    host: str | None
    """The host that served it, if the reply named one."""
    kind: Literal["whole", "broken", "control"]
    """A broken reply was of no use to the agent. A control call tested a miner's change."""
    has_cache_marks: bool
    size: int
    reply_size: int
    follows: int | None
    """The index of the attempt's earlier call that shares the longest prefix with this one."""
    shared_size: int
    """Of that prefix, in whole messages."""
    shared_text_size: int
    """The same, up to about the first byte that differs."""


@frozen(kw_only=True)
class StepCounts:
    """How directly an agent worked. The last two are None if its actions cannot be read."""

    steps: int
    """The model's replies that the agent got. Retries and a miner's own calls are none."""
    re_reads: int | None
    """Actions that fetched again what the agent had been shown, and had not changed since."""
    loops: int | None
    """Stretches in which up to four actions came three times or more, with the same outputs."""
