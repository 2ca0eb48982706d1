"""How the number of tasks and the difference that they can detect go together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from attrs import frozen

from soma_bench_compare import _stats
from soma_bench_compare._arms import Tally

POWER = 0.8
USUAL_DISAGREEMENT = 0.15
"""The share of tasks on which two runs of one agent differ."""


@frozen(kw_only=True)
class Gaps:
    """How far an arm's share of solved attempts is from its baseline's, over the tasks."""

    mean: float = 0.0
    variance: float = USUAL_DISAGREEMENT
    luck: float = USUAL_DISAGREEMENT
    """The part of the variance that more repetitions would shrink."""
    repetitions: float = 1.0

    @classmethod
    def of(cls, tallies: Sequence[tuple[Tally, Tally]]) -> Gaps:
        """`tallies` has the baseline's and the arm's, for each task."""
        gaps = [after.share - before.share for before, after in tallies]
        gaps += [0, 0]  # so that one lucky task does not promise a quick answer
        repetitions = fmean((before.attempts + after.attempts) / 2 for before, after in tallies)
        squares = _stats.squares(gaps) + 2 * USUAL_DISAGREEMENT / repetitions
        variance = squares / (len(tallies) + 1)
        luck = _variance_from_luck(tallies, variance)
        return cls(mean=fmean(gaps), variance=variance, luck=luck, repetitions=repetitions)

    def variance_with(self, repetitions: int) -> float:
        """What the variance would be with this many attempts at each task."""
        return self.variance - self.luck + self.luck * self.repetitions / repetitions


def detectable(tasks: int, variance: float, confidence: float) -> float:
    """The distance that the interval of this many tasks clears four times in five."""
    # The interval's two added tasks make its variance (N * variance + 2) / N**2 at N tasks.
    return _standard_errors(confidence) * math.sqrt(tasks * variance + 2) / tasks


def tasks_to_detect(distance: float, variance: float, confidence: float) -> float:
    """`detectable`, solved for the number of tasks."""
    allowed = (distance / _standard_errors(confidence)) ** 2
    return (variance + math.sqrt(variance**2 + 8 * allowed)) / (2 * allowed)


def _standard_errors(confidence: float) -> float:
    normal = NormalDist()
    return normal.inv_cdf((1 + confidence) / 2) + normal.inv_cdf(POWER)


def _variance_from_luck(tallies: Sequence[tuple[Tally, Tally]], variance: float) -> float:
    if any(tally.attempts == 1 for pair in tallies for tally in pair):
        return variance  # one attempt cannot tell luck from a task's own effect
    within_tasks = fmean(
        sum(tally.share * (1 - tally.share) / (tally.attempts - 1) for tally in pair)
        for pair in tallies
    )
    return min(within_tasks, variance)
