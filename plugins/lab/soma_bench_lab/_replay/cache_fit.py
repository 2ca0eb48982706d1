"""Fitting the cache model to what a provider said that it served."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from attrs import evolve, frozen

from soma_bench_lab._replay.cache import CacheModel

FEWEST_CALLS = 5
"""That repeat the start of an earlier prompt. Fewer settle nothing."""
_FEWEST_WITHOUT_A_HIT = 3
_POWERS_OF_TWO = [2**power for power in range(3, 16)]
_USUAL_MINIMUM = 4096  # the highest that providers document
_ROUGH_BLOCKS = [round(256 * 1.005**step) for step in range(700)]  # up to 8,400
_SAMPLE = 150


@frozen(kw_only=True)
class Evidence:
    """One call, in the provider's tokens."""

    prompt: float
    reusable: float
    """What a perfect cache of its conversation would have served."""
    read: float
    written: float | None = None
    is_first: bool = False
    is_exact: bool = True
    """False for a call's share of a total, which shows neither blocks nor a minimum."""


def fit_cache(calls: Sequence[Evidence]) -> CacheModel | None:
    """The model that explains these calls. None if they are too few to tell."""
    default = CacheModel()
    later = [each for each in calls if each.reusable and not each.is_first]
    if not any(each.read for each in calls):
        chances = sum(default.whole_blocks(each.reusable) > 0 for each in later)
        if chances < _FEWEST_WITHOUT_A_HIT:
            return None
        return CacheModel(miss_rate=1.0, bills_writes=_bills_writes(calls))
    if len(later) < FEWEST_CALLS:
        return None
    exact = [each for each in later if each.is_exact]
    block = _block([each for each in exact if each.read])
    shape = CacheModel(minimum_tokens=_minimum(exact, block), block_tokens=block)
    first = [each for each in calls if each.is_first and each.is_exact]
    return evolve(
        shape,
        miss_rate=_miss_rate(later, shape),
        first_call_share=_share(sum(each.read for each in first), sum(e.prompt for e in first)),
        bills_writes=_bills_writes(calls),
    )


def _block(hits: Sequence[Evidence]) -> int:
    """The largest size of which nearly all reads are multiples, or else a rough one."""
    # A read of all that could be read was not rounded, however round a number it is.
    reads = {round(each.read) for each in hits if round(each.read) != round(each.reusable)}
    if len(reads) < FEWEST_CALLS:
        return 1
    for size in sorted({*_POWERS_OF_TWO, math.gcd(*reads)}, reverse=True):
        if size >= _POWERS_OF_TWO[0] and fmean(read % size == 0 for read in reads) >= 0.9:
            return size
    return _rough_block(hits[:: len(hits) // _SAMPLE + 1])


def _rough_block(hits: Sequence[Evidence]) -> int:
    """Gemini's reads are near multiples of a size, but not exactly."""
    pairs = [(each.reusable, each.read) for each in hits]

    def error(size: int) -> float:
        # In logarithms, so that the calls which found only an older entry hardly count.
        return fmean([math.log1p(abs(most - most % size - read)) for most, read in pairs])

    unrounded = error(1)
    if len(pairs) < 2 * FEWEST_CALLS or unrounded < math.log(_ROUGH_BLOCKS[0] / 8):
        return 1
    best = min(_ROUGH_BLOCKS, key=error)
    return best if error(best) < unrounded - math.log(3) else 1


def _minimum(calls: Sequence[Evidence], block: int) -> int:
    """The default, but for hits that lie below it, or misses above it that are no accident."""
    minimum = CacheModel().minimum_tokens
    smallest_hit = min((round(each.read) for each in calls if each.read), default=None)
    if smallest_hit is None:
        return minimum
    if smallest_hit < minimum:
        minimum = 0
    sizes = CacheModel(minimum_tokens=0, block_tokens=block)
    missed = [sizes.whole_blocks(each.reusable) for each in calls if not each.read]
    hits = len(calls) - len(missed)
    large_misses = sum(size >= smallest_hit for size in missed)
    chance_of_a_miss = (large_misses + 0.5) / (large_misses + hits + 1)
    for candidate in (*(size for size in _POWERS_OF_TWO if size < smallest_hit), smallest_hit):
        explained = sum(max(minimum, 1) <= size < candidate for size in missed)
        doubt = 0.05 if candidate <= _USUAL_MINIMUM else 1e-9
        if chance_of_a_miss**explained < doubt:
            minimum = candidate
    return max(minimum, block) if block > 1 else minimum


def _miss_rate(calls: Sequence[Evidence], shape: CacheModel) -> float:
    """By tokens, so that a hit on an older and shorter entry is part of a miss."""
    possible = sum(shape.whole_blocks(each.reusable) for each in calls)
    # What another conversation left in the cache must not hide the misses of this one.
    served = sum(min(each.read, each.reusable) for each in calls)
    return _share(max(possible - served, 0), possible)


def _bills_writes(calls: Sequence[Evidence]) -> bool | None:
    written = [each.written for each in calls if each.written is not None]
    return any(written) if written else None


def _share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0
