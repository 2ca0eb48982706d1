"""From intervals to verdicts, and how much more it would take to reach one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from soma_bench_compare import _stats
from soma_bench_compare._arms import Tally
from soma_bench_compare._records import Estimate, Shortfall, SpendVerdict, Verdict

_POWER = 0.8
_USUAL_DISAGREEMENT = 0.15  # the share of tasks on which two runs of one agent differ
_MOST_REPETITIONS = 20


def on_solving(difference: Estimate | None, p_value: float, margin: float) -> Verdict:
    """A difference needs both the interval and the exact test. No difference shows nothing."""
    if difference is None or difference.low is None or difference.high is None:
        return "inconclusive"
    is_significant = p_value <= 1 - _stats.CONFIDENCE
    if difference.low > 0 and is_significant:
        return "better"
    if difference.low > -margin:
        return "no_worse"
    if difference.high < 0 and is_significant:
        return "worse"
    return "inconclusive"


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
    gaps = [after.share - before.share for before, after in tallies]
    gaps += [0, 0]  # so that one lucky task does not promise a quick answer
    gap = fmean(gaps)
    distance = max(gap + margin, -gap)  # to "no worse", or to "worse"
    if distance < 1e-9:
        return None
    normal = NormalDist()
    standard_errors = normal.inv_cdf((1 + confidence) / 2) + normal.inv_cdf(_POWER)
    allowed_variance = (distance / standard_errors) ** 2
    repetitions = fmean((before.attempts + after.attempts) / 2 for before, after in tallies)
    variance = (_stats.squares(gaps) + 2 * _USUAL_DISAGREEMENT / repetitions) / (tasks + 1)

    # The interval's two added tasks make its variance (N * variance + 2) / N**2 at N tasks.
    needed = (variance + math.sqrt(variance**2 + 8 * allowed_variance)) / (2 * allowed_variance)
    more_tasks = _roughly(max(needed - tasks, 1))

    # More repetitions shrink only the part of the variance that is luck.
    luck = _variance_from_luck(tallies, variance)
    enough = (
        more
        for more in range(math.floor(repetitions) + 1, _MOST_REPETITIONS + 1)
        if (tasks * (variance - luck + luck * repetitions / more) + 2) / tasks**2
        <= allowed_variance
    )
    return Shortfall(
        more_attempts=round(more_tasks * 2 * repetitions),
        more_tasks=more_tasks,
        repetitions=next(enough, None),
    )


def _variance_from_luck(tallies: Sequence[tuple[Tally, Tally]], variance: float) -> float:
    if any(tally.attempts == 1 for pair in tallies for tally in pair):
        return variance  # one attempt cannot tell luck from a task's own effect
    within_tasks = fmean(
        sum(tally.share * (1 - tally.share) / (tally.attempts - 1) for tally in pair)
        for pair in tallies
    )
    return min(within_tasks, variance)


def _roughly(number: float) -> int:
    """Rounded up to two digits."""
    digits = len(str(math.ceil(number)))
    unit = 10 ** max(0, digits - 2)
    return int(math.ceil(number / unit) * unit)
