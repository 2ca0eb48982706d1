"""Intervals that hold however often one looks, and whenever one stops.

A gambler starts with 1 and bets on each task that its gap will be above some mean. If that is the
true mean the game is fair, and the chance of ever having 40 is at most 1 in 40 (Ville's
inequality). So a mean is ruled out once the bet against it, from either side, has paid that well.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean

from soma_bench_compare._records import Estimate

_STAKES = (0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""The shares of their money that the gamblers risk on each task. Their average is what counts.

High stakes find a large gap soon, and low ones a small gap at all.
"""
_HALVINGS = 40
_SPREAD = 0.16
"""Makes the normal mixture's interval narrowest, beside the ordinary one, at about 50 tasks."""


class Bet:
    """That gaps, which lie from -1 to 1, are above this mean."""

    def __init__(self, mean: float) -> None:
        self._mean = mean
        self._log_money = [0.0] * len(_STAKES)

    def play(self, gap: float, times: int = 1) -> None:
        """Settle the bet on one more task, or on several with the same gap."""
        gain = (gap - self._mean) / (1 + self._mean)  # at worst -1, which loses the stake
        for index, stake in enumerate(_STAKES):
            self._log_money[index] += times * math.log1p(stake * gain)

    @property
    def p_value(self) -> float:
        """Two-sided, since the same bet is made from the other side."""
        most = max(self._log_money)  # taken out first, or a long run of wins would overflow
        average = math.fsum(math.exp(each - most) for each in self._log_money) / len(_STAKES)
        return math.exp(min(0.0, math.log(2 / average) - most))


def interval(
    value: float, least: Sequence[float], most: Sequence[float], confidence: float
) -> Estimate:
    """Of the mean gap. Each task's gap is known to lie from its `least` to its `most`."""
    low = _lower_end(Counter(least), confidence)
    high = -_lower_end(Counter(-gap for gap in most), confidence)
    return Estimate(value, min(low, value), max(high, value))


def p_value(least: Sequence[float], most: Sequence[float]) -> float:
    """Of no difference. It is below a level when the interval at that level leaves out 0."""
    above = _played(Counter(least), mean=0)
    below = _played(Counter(-gap for gap in most), mean=0)
    return min(above.p_value, below.p_value)


def rate(shares: Sequence[float], confidence: float) -> Estimate:
    """Of the mean of shares from 0 to 1."""
    stretched = [2 * share - 1 for share in shares]
    found = interval(fmean(stretched), stretched, stretched, confidence)
    assert found.low is not None and found.high is not None
    value = fmean(shares)
    return Estimate(value, min(value, (found.low + 1) / 2), max(value, (found.high + 1) / 2))


def level_of_one_look(confidence: float, tasks: int) -> float:
    """The confidence that an ordinary interval needs, for those at all looks to hold at once.

    It is for figures without bounds, such as cost, on which no bet is safe. The critical value is
    that of Robbins's normal mixture, so it is approximate in the way that a t interval is.
    """
    spread = _SPREAD * max(1, tasks)
    critical = math.sqrt((1 + 1 / spread) * math.log((1 + spread) / (1 - confidence) ** 2))
    return 2 * NormalDist().cdf(critical) - 1


def _played(gaps: Mapping[float, int], mean: float) -> Bet:
    bet = Bet(mean)
    for gap, times in gaps.items():
        bet.play(gap, times)
    return bet


def _lower_end(gaps: Mapping[float, int], confidence: float) -> float:
    """The highest mean that is ruled out. The lower a mean, the better the bet against it pays."""
    ruled_out, possible = -1.0, 1.0
    for _ in range(_HALVINGS):
        mean = (ruled_out + possible) / 2
        if _played(gaps, mean).p_value < 1 - confidence:
            ruled_out = mean
        else:
            possible = mean
    return ruled_out
