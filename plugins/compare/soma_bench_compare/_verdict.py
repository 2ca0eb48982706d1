"""From intervals to verdicts, and how much more it would take to reach one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from soma_bench_compare import _power, _stats
from soma_bench_compare._arms import Tally
from soma_bench_compare._records import Estimate, Shortfall, SpendVerdict, Verdict

_MOST_REPETITIONS = 20


def on_solving(difference: Estimate | None, p_value: float, margin: float) -> Verdict:
    """A difference needs both the interval and the exact test. No difference shows nothing."""
    verdict = by_interval(difference, margin)
    if p_value <= 1 - _stats.CONFIDENCE:
        return verdict
    return "no_worse" if verdict in ("better", "no_worse") else "inconclusive"


def by_interval(difference: Estimate | None, margin: float) -> Verdict:
    """What the interval alone says."""
    if difference is None or difference.low is None or difference.high is None:
        return "inconclusive"
    if difference.low > 0:
        return "better"
    if difference.low > -margin:
        return "no_worse"
    return "worse" if difference.high < 0 else "inconclusive"


def on_spend(ratio: Estimate | None) -> SpendVerdict:
    """An arm is cheaper or dearer only if the whole interval of its ratio says so."""
    if ratio is None:
        return "unknown"
    if ratio.low is None or ratio.high is None or ratio.low <= 1 <= ratio.high:
        return "inconclusive"
    return "cheaper" if ratio.high < 1 else "dearer"


def shortfall(
    tallies: Sequence[tuple[Tally, Tally]], margin: float, confidence: float
) -> Shortfall | None:
    """The size at which the interval would clear the nearer verdict four times in five.

    `tallies` has the baseline's and the arm's, for each task.
    """
    tasks = len(tallies)
    gaps = _power.Gaps.of(tallies)
    gap, variance, repetitions = gaps.mean, gaps.variance, gaps.repetitions
    distance = max(gap + margin, -gap)  # to "no worse", or to "worse"
    if distance < 1e-9:
        return None
    more_tasks = _roughly(max(_power.tasks_to_detect(distance, variance, confidence) - tasks, 1))
    enough = (
        more
        for more in range(math.floor(repetitions) + 1, _MOST_REPETITIONS + 1)
        if _power.detectable(tasks, gaps.variance_with(more), confidence) <= distance
    )
    return Shortfall(
        more_attempts=round(more_tasks * 2 * repetitions),
        more_tasks=more_tasks,
        repetitions=next(enough, None),
    )


def _roughly(number: float) -> int:
    """Rounded up to two digits."""
    digits = len(str(math.ceil(number)))
    unit = 10 ** max(0, digits - 2)
    return int(math.ceil(number / unit) * unit)
