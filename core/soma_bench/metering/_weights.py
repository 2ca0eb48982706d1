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
