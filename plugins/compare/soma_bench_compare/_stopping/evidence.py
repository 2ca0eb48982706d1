"""What an arm's tasks say about its verdict, as they are added one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from soma_bench_compare import _verdict
from soma_bench_compare._records import Estimate, Verdict
from soma_bench_compare._stopping import betting

Outcomes = Sequence[float | None]
"""Of one arm's attempts at one task: from 0 to 1, or None where an attempt has no outcome."""

_CLEAR_LEAD = 0.15
"""An arm this far ahead is not stopped as no worse, since a few more tasks may show it better."""


class Evidence:
    """The gaps between an arm and its baseline, on the tasks so far."""

    def __init__(self, margin: float, confidence: float) -> None:
        self._margin = margin
        self._confidence = confidence
        self.incomplete_tasks = 0
        """Those at which an attempt has no outcome."""
        self._gaps: list[float] = []
        self._least: list[float] = []
        self._most: list[float] = []
        self._on_better = betting.Bet(0)
        self._on_no_worse = betting.Bet(-margin)
        self._on_worse = betting.Bet(0)

    def add(self, baseline: Outcomes, arm: Outcomes) -> None:
        """Count the next task.

        A fault may strike one arm's hard tasks more often. So an attempt without an outcome is
        not left out: each end of the interval takes it at its worst. Only a task with no outcome
        in either arm is, which favours neither.
        """
        before, after = _known(baseline), _known(arm)
        self.incomplete_tasks += None in baseline or None in arm
        if not before and not after:
            return
        if before and after:
            self._gaps.append(fmean(after) - fmean(before))
        least = _mean(arm, unknown=0) - _mean(baseline, unknown=1)
        most = _mean(arm, unknown=1) - _mean(baseline, unknown=0)
        self._least.append(least)
        self._most.append(most)
        self._on_better.play(least)
        self._on_no_worse.play(least)
        self._on_worse.play(-most)

    @property
    def tasks(self) -> int:
        """How many have an outcome in both arms."""
        return len(self._gaps)

    @property
    def doubt(self) -> float:
        """How far the attempts without an outcome push out each end of the interval."""
        return (sum(self._most) - sum(self._least)) / 2 / max(1, len(self._most))

    def difference(self) -> Estimate | None:
        """The arm's mean outcome less the baseline's; None if no task has both."""
        if not self._gaps:
            return None
        return betting.interval(fmean(self._gaps), self._least, self._most, self._confidence)

    def p_value(self) -> float:
        """Of no difference, and not corrected for several arms."""
        return betting.p_value(self._least, self._most)

    def verdict(self) -> Verdict:
        """What the interval says now."""
        return _verdict.by_interval(self.difference(), self._margin)

    def verdict_to_stop_at(self) -> Verdict | None:
        """From the three bets that matter, which is far quicker than finding the interval."""
        error = 1 - self._confidence
        if self._on_better.p_value < error:
            return "better"
        if self._on_no_worse.p_value < error:
            return "no_worse" if sum(self._gaps) < _CLEAR_LEAD * self.tasks else None
        return "worse" if self._on_worse.p_value < error else None


def _known(outcomes: Outcomes) -> list[float]:
    return [each for each in outcomes if each is not None]


def _mean(outcomes: Outcomes, unknown: float) -> float:
    return fmean([unknown if each is None else each for each in outcomes])
