"""Weighted tokens: a measure of cost that needs no price list."""

CACHED_WEIGHT = 0.1
OUTPUT_WEIGHT = 3
JEV_WEIGHT = 0.2
"""For each input token of a miner's calls to Jev."""


def weighted_tokens(uncached: float, cache_reads: float, output: float) -> float:
    """The tokens as so much fresh input.

    Count cache writes as `uncached`. Were they free, breaking the cache would pay.
    """
    return uncached + CACHED_WEIGHT * cache_reads + OUTPUT_WEIGHT * output


def miners_weight(
    weighted: float, cost: float | None, agents_weighted: float, agents_cost: float | None
) -> float:
    """The weighted tokens that a compressor's calls to its own model count as.

    They are at least as many as the agent got for the same money, or a dear model would look cheap.
    """
    if not (cost and agents_cost):
        return weighted
    return max(weighted, agents_weighted * cost / agents_cost)
