"""Intervals and tests. Every input holds one value per task, averaged over its repetitions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from operator import add
from statistics import fmean

from soma_bench_compare._records import Estimate

CONFIDENCE = 0.95
_FINEST_STEP = 120
"""The exact test rounds gaps to one part in this many, which bounds its work."""


def for_each_of(comparisons: int) -> float:
    """The confidence that each of so many intervals needs, for all to hold (Bonferroni)."""
    return 1 - (1 - CONFIDENCE) / max(1, comparisons)


def rate(shares: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    """The Clopper-Pearson interval, on an effective number of tasks (Korn and Graubard).

    With one attempt a task that number is the number of tasks. Repetitions raise it only as far
    as they show that outcomes vary within a task. The 1s keep a few tasks from showing much.
    """
    from scipy.special import betaincinv  # the beta distribution's quantile

    share, tasks = fmean(shares), len(shares)
    effective_tasks = tasks * (tasks * share * (1 - share) + 1) / (squares(shares) + 1)
    solved = effective_tasks * share
    unsolved = effective_tasks * (1 - share)
    tail = (1 - confidence) / 2
    low = betaincinv(solved, unsolved + 1, tail) if share > 0 else 0
    high = betaincinv(solved + 1, unsolved, 1 - tail) if share < 1 else 1
    return Estimate(share, float(low), float(high))


def rate_difference(gaps: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    """The paired t interval after adding one task won and one lost (as Bonett and Price do).

    Without those two, arms that never disagree on 20 tasks would get an interval of width 0.
    """
    padded = mean([*gaps, -1.0, 1.0], confidence)
    assert padded.low is not None and padded.high is not None
    return Estimate(fmean(gaps), max(-1.0, padded.low), min(1.0, padded.high))


def mean(values: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    """Student's t interval."""
    centre = fmean(values)
    n = len(values)
    if n < 2:
        return Estimate(centre)
    reach = _t_critical(confidence, n - 1) * math.sqrt(squares(values) / (n - 1) / n)
    return Estimate(centre, centre - reach, centre + reach)


def mean_gap(gaps: Sequence[float], step: float, confidence: float) -> Estimate:
    """As `mean`. If all tasks agree, one is added `step` below and one above, to give a width."""
    if len(gaps) < 2 or not math.isclose(min(gaps), max(gaps)):
        return mean(gaps, confidence)
    padded = mean([*gaps, gaps[0] - step, gaps[0] + step], confidence)
    return Estimate(fmean(gaps), padded.low, padded.high)


def ratio(
    top: Sequence[float], bottom: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate | None:
    """The ratio of totals with Fieller's interval: each R for which `top - R * bottom` may be 0."""
    n = len(top)
    y, x = fmean(top), fmean(bottom)
    if x <= 0:
        return None
    value = y / x
    if n < 3:  # two tasks that happen to agree would give an interval of width 0
        return Estimate(value)
    scale = _t_critical(confidence, n - 1) ** 2 / (n - 1) / n
    products = math.fsum((t - y) * (b - x) for t, b in zip(top, bottom, strict=True))
    # The ends are the roots of a * R**2 - 2 * b * R + c.
    a = x * x - scale * squares(bottom)
    b = x * y - scale * products
    c = y * y - scale * squares(top)
    if a <= 0:  # so few and unlike tasks that no upper end exists
        return Estimate(value)
    root = math.sqrt(max(0.0, b * b - a * c))
    # Rounding must not leave the value outside its own interval.
    low = min(value, (b - root) / a)
    high = max(value, (b + root) / a)
    return Estimate(value, max(0.0, low), high)


def sign_flip_p(gaps: Sequence[Fraction]) -> float:
    """The exact two-sided permutation test. With one attempt a task it is McNemar's."""
    scale = min(math.lcm(*(gap.denominator for gap in gaps)), _FINEST_STEP)
    steps = [round(gap * scale) for gap in gaps]
    gained = sum(step for step in steps if step > 0)
    lost = -sum(step for step in steps if step < 0)
    # Were each sign a coin's toss: the chance of each sum of losses, up to the smaller one seen.
    chances = [1.0] + [0.0] * min(gained, lost)
    for step in filter(None, steps):
        shifted = [0.0] * abs(step) + chances
        chances = [each / 2 for each in map(add, chances, shifted)]
    return min(1.0, 2 * math.fsum(chances))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of p-values for their number, in the order given."""
    adjusted = list(p_values)
    smallest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    highest = 0.0
    for rank, index in enumerate(smallest_first):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def pass_at(k: int, counts: Sequence[tuple[int, int]]) -> float:
    """The chance that any of k attempts solves a task, from (solved, attempts) per task."""
    return fmean(1 - math.comb(n - solved, k) / math.comb(n, k) for solved, n in counts)


def pass_all(k: int, counts: Sequence[tuple[int, int]]) -> float:
    """The chance that all of k attempts do."""
    return fmean(math.comb(solved, k) / math.comb(n, k) for solved, n in counts)


def squares(values: Sequence[float]) -> float:
    """The sum of squared distances from the mean."""
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values)


def _t_critical(confidence: float, degrees: int) -> float:
    """How many standard errors a two-sided Student's t interval reaches on each side."""
    from scipy.special import stdtrit  # the t distribution's quantile

    return float(stdtrit(degrees, (1 + confidence) / 2))
