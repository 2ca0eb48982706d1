"""The SOMA network's formulas. A new one is one more entry in `FORMULAS`.

The letters are those of docs/reference/soma-score.md. At one task, the baseline solved `x` and the
miner `y` of `n` attempts, and `r` is log2 of the baseline's mean weighted tokens over the miner's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import Literal

from attrs import frozen

from soma_bench_compare._records import TaskScore
from soma_bench_compare._spend import Bounds

LARGEST_R = 2


@frozen
class JudgedAttempt:
    """All that the SOMA network's formulas know of an attempt."""

    solved: bool
    tokens: Bounds | None
    """Weighted as the SOMA network does."""

    def with_fewest_tokens(self) -> JudgedAttempt:
        """As if its calls without usage had used nothing."""
        return JudgedAttempt(self.solved, self.tokens and Bounds.exactly(self.tokens.low))

    def with_most_tokens(self) -> JudgedAttempt:
        """As if they had used their upper bound."""
        return JudgedAttempt(self.solved, self.tokens and Bounds.exactly(self.tokens.high))


@frozen
class TaskAttempts:
    """Both arms' attempts at one task."""

    baseline: Sequence[JudgedAttempt]
    miner: Sequence[JudgedAttempt]

    def at_worst(self) -> TaskAttempts:
        """With all unknown usage counted against the miner."""
        return TaskAttempts(
            [each.with_fewest_tokens() for each in self.baseline],
            [each.with_most_tokens() for each in self.miner],
        )

    def at_best(self) -> TaskAttempts:
        """With all of it counted in the miner's favour."""
        return TaskAttempts(
            [each.with_most_tokens() for each in self.baseline],
            [each.with_fewest_tokens() for each in self.miner],
        )


@frozen(kw_only=True)
class Formula:
    """One version of the score."""

    low: float
    high: float
    """The range of the raw score."""
    averages_failed_baseline: bool
    """Whether the baseline's mean tokens are over all its attempts, or only those that solved."""
    level_or_behind: Callable[[int, int, float], float]
    """A task's score if y <= x, from x, y and r."""
    bonus: Callable[[int, int, int], float]
    """Added to r if y > x, from x, y and n."""

    def normalised(self, raw: float) -> float:
        """A raw score, mapped onto -1 to 1."""
        return 2 * (_clamped(raw, self.low, self.high) - self.low) / (self.high - self.low) - 1


def _ramp(x: int, y: int, r: float) -> float:
    share = y / x
    if share <= 0.5:
        return -2 + 2 * share
    if share >= 0.8:
        return r
    return -1 + (r + 1) * (share - 0.5) / 0.3


def _cliff(x: int, y: int, r: float) -> float:
    needed = 4 * x // 5
    if y >= needed:
        return r
    return -2 - 2 * (1 - y / needed)


def _small_bonus(x: int, y: int, n: int) -> float:
    share = (y - x) / max(2, n - x)
    if y - x >= 2 and share > 0.5:
        return 0.1 * (2 * share - 1) ** 2
    return 0.0


def _full_bonus(x: int, y: int, n: int) -> float:
    return (y - x) / (n - x)


FORMULAS = {
    "A": Formula(
        low=-2, high=2, averages_failed_baseline=True, level_or_behind=_ramp, bonus=_small_bonus
    ),
    "B": Formula(
        low=-4, high=2.1, averages_failed_baseline=False, level_or_behind=_cliff, bonus=_small_bonus
    ),
    "Doc": Formula(
        low=-4, high=3, averages_failed_baseline=False, level_or_behind=_cliff, bonus=_full_bonus
    ),
}


def total_score(tasks: Sequence[TaskScore], formula: Formula) -> float:
    """The score of these tasks together, from -1 to 1."""
    main = [each for each in tasks if each.group == "main"]
    hard = [each for each in tasks if each.group == "hard"]
    raw = 0.0
    if main:
        weights = [math.cbrt(each.baseline_solved) for each in main]
        raw += fmean([each.score or 0.0 for each in main], weights)
    if hard:
        raw += sum(each.score or 0.0 for each in hard) / (len(main) + len(hard))
    return formula.normalised(raw)


def task_score(
    task: str, attempts: TaskAttempts, formula: Formula, complexity: str | None = None
) -> TaskScore:
    """One task's part in the score."""
    x = sum(each.solved for each in attempts.baseline)
    y = sum(each.solved for each in attempts.miner)
    n = max(len(attempts.baseline), len(attempts.miner))
    averaged = [
        each for each in attempts.baseline if each.solved or formula.averages_failed_baseline
    ]
    before, after = _mean_tokens(averaged), _mean_tokens(attempts.miner)
    r = _clamped(math.log2(before / after), -LARGEST_R, LARGEST_R) if before and after else 0.0

    group, score = _group(x, y), None
    if group != "ignored":
        score = r + formula.bonus(x, y, n) if y > x else formula.level_or_behind(x, y, r)
        if group == "hard":
            score = max(score, 0.0)
        score = min(score, formula.high)
    return TaskScore(
        task=task,
        group=group,
        runs=n,
        baseline_solved=x,
        solved=y,
        baseline_tokens=before,
        tokens=after,
        score=score,
        majority=2 * y > len(attempts.miner),
        saving=saving_of([attempts]),
        complexity=complexity,
    )


def _group(x: int, y: int) -> Literal["main", "hard", "ignored"]:
    if x > 1:
        return "main"
    return "hard" if y else "ignored"


def _clamped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _mean_tokens(attempts: Sequence[JudgedAttempt]) -> float | None:
    counted = [each.tokens.value for each in attempts if each.tokens and each.tokens.value]
    return fmean(counted) if counted else None


def saving_of(tasks: Collection[TaskAttempts]) -> float | None:
    """The share of the baseline's weighted tokens that the miner did without."""
    before = _sum_of_means([task.baseline for task in tasks])
    after = _sum_of_means([task.miner for task in tasks])
    if not before or after is None:
        return None
    return round(1 - after / before, 12)  # so that equal arms save exactly 0


def _sum_of_means(tasks: Sequence[Sequence[JudgedAttempt]]) -> float | None:
    if any(each.tokens is None for attempts in tasks for each in attempts):
        return None
    return math.fsum(
        fmean(each.tokens.value for each in attempts if each.tokens) for attempts in tasks
    )
