"""From intervals to plain words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from soma_bench_compare import _figures, _stats
from soma_bench_compare._records import Estimate, Shortfall, SpendVerdict, Verdict

TaskCounts = tuple[tuple[int, int], tuple[int, int]]
"""(solved, attempts) of the baseline, then of the arm."""

_POWER = 0.8
_USUAL_DISAGREEMENT = 0.15  # the share of tasks on which two runs of one agent differ
_MOST_REPETITIONS = 20


def on_solving(difference: Estimate | None, p_value: float, margin: float) -> Verdict:
    """A difference needs both the interval and the exact test. No difference shows nothing."""
    if difference is None or difference.low is None or difference.high is None:
        return "inconclusive"
    significant = p_value <= 1 - _stats.CONFIDENCE
    if difference.low > 0 and significant:
        return "better"
    if difference.low > -margin:
        return "no_worse"
    return "worse" if difference.high < 0 and significant else "inconclusive"


def on_spend(ratio: Estimate | None) -> SpendVerdict:
    if ratio is None:
        return "unknown"
    if ratio.low is None or ratio.high is None or ratio.low <= 1 <= ratio.high:
        return "inconclusive"
    return "cheaper" if ratio.high < 1 else "dearer"


def shortfall(counts: Sequence[TaskCounts], margin: float, confidence: float) -> Shortfall | None:
    """The size at which the interval would clear the nearer verdict four times in five."""
    gaps = [y / m - x / n for (x, n), (y, m) in counts]
    tasks = len(gaps)
    gaps += [0, 0]  # so that one lucky task does not promise a quick answer
    gap = fmean(gaps)
    distance = max(gap + margin, -gap)
    if distance < 1e-9:
        return None
    normal = NormalDist()
    allowed = (distance / (normal.inv_cdf((1 + confidence) / 2) + normal.inv_cdf(_POWER))) ** 2
    repetitions = fmean((n + m) / 2 for (_, n), (_, m) in counts)
    variance = (_stats.squares(gaps) + 2 * _USUAL_DISAGREEMENT / repetitions) / (tasks + 1)
    # The interval's two added tasks make its variance (N * variance + 2) / N**2 at N tasks.
    needed = (variance + math.sqrt(variance**2 + 8 * allowed)) / (2 * allowed)
    more_tasks = _roughly(max(needed - tasks, 1))

    noise = variance  # one attempt a task cannot tell luck from a task's own effect
    if all(n > 1 for pair in counts for _, n in pair):
        noise = fmean(sum(c / n * (1 - c / n) / (n - 1) for c, n in pair) for pair in counts)
        noise = min(noise, variance)
    enough = (
        k
        for k in range(math.floor(repetitions) + 1, _MOST_REPETITIONS + 1)
        if (tasks * (variance - noise + noise * repetitions / k) + 2) / tasks**2 <= allowed
    )
    return Shortfall(
        more_attempts=round(more_tasks * 2 * repetitions),
        more_tasks=more_tasks,
        repetitions=next(enough, None),
    )


def solving_sentence(
    arm: str,
    baseline: str,
    verdict: Verdict,
    difference: Estimate | None,
    margin: float,
    *,
    scored: bool,
) -> str:
    if difference is None:
        if scored:
            return f"These tasks are scored, not solved: compare {arm} and {baseline} by score."
        return f"No task has a verdict in both {arm} and {baseline}."
    within = f"{margin * 100:g} points"
    claim = {
        "better": f"{arm} solves more than {baseline}",
        "no_worse": f"{arm} is no worse than {baseline}, within {within}",
        "worse": f"{arm} solves fewer than {baseline}",
        "inconclusive": f"Too little evidence to say that {arm} is within {within} of {baseline}",
    }[verdict]
    return f"{claim}: resolve rate {_figures.points(difference)}."


def scoring_sentence(
    arm: str, baseline: str, verdict: Verdict, name: str, difference: Estimate
) -> str:
    claim = {
        "better": f"{arm} scores better than {baseline}",
        "no_worse": f"{arm} scores no worse than {baseline}, within the margin",
        "worse": f"{arm} scores worse than {baseline}",
        "inconclusive": f"Too little evidence to say that {arm} scores as well as {baseline}",
    }[verdict]
    return f"{claim}: {name} {_figures.interval(difference, lambda v: _figures.signed(v, 3))}."


def spend_sentence(cost: Estimate | None, weighted: Estimate | None) -> str:
    ratio = cost or weighted
    if ratio is None:
        return "Its spending cannot be compared."
    verdict = on_spend(ratio)
    if verdict == "inconclusive":
        what = "cost" if cost else "weighted tokens"
        return f"No clear change in {what}: {_figures.change(ratio)}."
    size, cheaper = f"{abs(ratio.value - 1):.1%}", verdict == "cheaper"
    ends = sorted(abs((end or 0) - 1) for end in (ratio.low, ratio.high))
    span = f"({ends[0]:.1%} to {ends[1]:.1%})" if ratio.low else f"(at least {ends[0]:.1%})"
    if cost:
        return f"It costs {size} {'less' if cheaper else 'more'} {span}."
    return f"It uses {size} {'fewer' if cheaper else 'more'} weighted tokens {span}."


def shortfall_sentence(needed: Shortfall) -> str:
    how = _figures.count(needed.more_tasks, "new task")
    if needed.repetitions:
        how += f"; or try --repetitions {needed.repetitions} on these"
    return f"Roughly {needed.more_attempts:,} more attempts would settle it ({how})."


def _roughly(number: float) -> int:
    """Rounded up to two digits."""
    unit = 10 ** max(0, len(str(math.ceil(number))) - 2)
    return int(math.ceil(number / unit) * unit)
