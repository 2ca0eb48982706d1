"""What a reader of the scorecard should know, though it blocks nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from soma_bench_compare._figures import count
from soma_bench_compare._sides import Side
from soma_bench_compare._summary import compared_totals


def notes(sides: Sequence[Side]) -> Iterator[str]:
    for side in sides:
        compression = [result.compression for result in side.results]
        if any(c.calls for c in compression) and not any(c.changed for c in compression):
            yield f"The miner of {side.name} ran, but changed no request."
    yield from _on_compared_figures(sides)
    results = [result for side in sides for result in side.results]
    usages = [result.usage for result in results]
    if any(usage.cost is None and usage.total_tokens is not None for usage in usages):
        yield (
            "The cost of some attempts is unknown, so weighted tokens decide. A cost needs a price "
            "for each kind of token, which --prices gives."
        )
    if any(usage.cache_creation_tokens for usage in usages):
        yield "Cache writes count in cost and weighted tokens, but not in the SOMA score or gates."
    if unnamed := [s.name for s in sides if not s.record and not s.models]:
        yield f"The model and settings of {', '.join(unnamed)} were not recorded: check them."
    if any(result.metadata.get("target", {}).get("self_reported") for result in results):
        yield "Costs that a target prints are its own estimate, not a bill."


def _on_compared_figures(sides: Sequence[Side]) -> Iterator[str]:
    totals = {side.name: found for side in sides if (found := compared_totals(side))}
    if any(each.borrowed_tokens for each in totals.values()):
        yield (
            "Some calls read a cache that another attempt had filled. Ratios and the SOMA score "
            "count those borrowed reads as fresh input, in every arm."
        )
    shares = [f"{t.estimated_share:.1%} in {n}" for n, t in totals.items() if t.estimated_share]
    if shares:
        yield (
            f"Calls without usage are estimated, at {', '.join(shares)} of the weighted tokens. "
            "The ratios' intervals hold anything from nothing to an upper bound for them."
        )
    if any(each.cache_reads_estimated for each in totals.values()):
        yield (
            "The server reports no cache reads, so they are estimated from unchanged prefixes. "
            "vLLM reports them with --enable-prompt-tokens-details."
        )
    unrecorded = sum(
        bool(result.usage.cache_read_tokens) and not calls
        for side in sides
        for result, calls in zip(side.results, side.calls, strict=True)
    )
    if unrecorded:
        yield (
            f"There is no record of the calls of {count(unrecorded, 'attempt')}, so any cache "
            "that they borrowed from other attempts is counted as it was billed."
        )
