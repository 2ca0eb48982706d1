"""What a scorecard says of an arm whose compressor is a forwarding proxy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from soma_bench import Forwarding, Result, Usage
from soma_bench_compare._formats import count, dollars


def has_unmetered_answers(result: Result) -> bool:
    """Whether its agent got an answer that nobody was seen to pay for."""
    return bool(result.forwarding and result.forwarding.unmetered)


def forwarding_of(results: Sequence[Result]) -> Forwarding | None:
    """The sum over an arm's attempts; None if it has no such proxy."""
    found = [result.forwarding for result in results if result.forwarding]
    if not found:
        return None
    return Forwarding(
        changed=_sum_by_name(each.changed for each in found),
        cached=sum(each.cached for each in found),
        unmetered=sum(each.unmetered for each in found),
        own_calls=sum(each.own_calls for each in found),
        own_cost=sum((Usage(cost=each.own_cost) for each in found), Usage()).cost,
        refused=_sum_by_name(each.refused for each in found),
        unserved=_sum_by_name(each.unserved for each in found),
        start_seconds=sum(each.start_seconds for each in found),
    )


def forwarding_notes(arm: str, results: Sequence[Result]) -> Iterator[str]:
    """What the arm's proxy did that a miner could not."""
    figures = forwarding_of(results)
    if figures is None:
        return
    beyond = {name: times for name, times in figures.changed.items() if name != "messages"}
    if beyond:
        parts = ", ".join(f"{name} in {count(times, 'request')}" for name, times in beyond.items())
        yield f"The proxy of {arm} changed more than a miner may: {parts}."
    if figures.own_calls:
        yield (
            f"The proxy of {arm} made {count(figures.own_calls, 'model call')} of its own. The "
            f"arm's tokens and cost include them, at {dollars(figures.own_cost)}."
        )
    if figures.cached:
        yield (
            f"The proxy of {arm} answered {count(figures.cached, 'request')} with a reply that "
            "the same attempt had already paid for."
        )
    for cause, times in figures.refused.items():
        yield f"SOMA Bench refused {count(times, 'request')} from the proxy of {arm}: {cause}."


def _sum_by_name(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))
