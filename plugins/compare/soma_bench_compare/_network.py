"""The SOMA network's score and screening gates. A new formula is one more entry in FORMULAS."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Literal

from attrs import frozen

from soma_bench_compare._records import Gate, SomaScore, TaskScore


@frozen
class Trial:
    solved: bool
    tokens: float | None


@frozen
class Formula:
    low: float
    high: float
    averages_failed_baseline: bool
    level_or_behind: Callable[[int, int, float], float]
    """A task's score from x and y, the runs that baseline and miner solved, and the saving r."""
    bonus: Callable[[int, int, int], float]
    """Added to r when y > x; from x, y and the number of runs."""

    def normalised(self, raw: float) -> float:
        return 2 * (min(max(raw, self.low), self.high) - self.low) / (self.high - self.low) - 1


def _ramp(x: int, y: int, r: float) -> float:
    share = y / x
    if share <= 0.5:
        return -2 + 2 * share
    return r if share >= 0.8 else -1 + (r + 1) * (share - 0.5) / 0.3


def _cliff(x: int, y: int, r: float) -> float:
    needed = 4 * x // 5
    return r if y >= needed else -2 - 2 * (1 - y / needed)


def _small_bonus(x: int, y: int, n: int) -> float:
    share = (y - x) / max(2, n - x)
    return 0.1 * (2 * share - 1) ** 2 if y - x >= 2 and share > 0.5 else 0.0


FORMULAS = {
    "A": Formula(-2, 2, True, _ramp, _small_bonus),
    "B": Formula(-4, 2.1, False, _cliff, _small_bonus),
    "Doc": Formula(-4, 3, False, _cliff, lambda x, y, n: (y - x) / (n - x)),
}

Paired = Mapping[str, tuple[Sequence[Trial], Sequence[Trial]]]
"""The baseline's trials and the miner's, by task."""


def soma_score(paired: Paired, version: str) -> SomaScore:
    formula = FORMULAS[version]
    tasks = tuple(_task_score(task, *trials, formula) for task, trials in paired.items())
    main = [each for each in tasks if each.group == "main"]
    hard = [each.score or 0.0 for each in tasks if each.group == "hard"]
    weights = [math.cbrt(each.baseline_solved) for each in main]
    raw = fmean([each.score or 0.0 for each in main], weights) if main else 0.0
    if hard:
        raw += sum(hard) / (len(main) + len(hard))
    saving = _saving(list(paired.values()))
    return SomaScore(
        version=version,
        value=formula.normalised(raw),
        equal_value=formula.normalised(0),
        saving=saving,
        gates=(_first_gate(paired, saving), _second_gate(tasks, saving)),
        tasks=tasks,
    )


def _task_score(
    task: str, baseline: Sequence[Trial], miner: Sequence[Trial], formula: Formula
) -> TaskScore:
    x, y = (sum(trial.solved for trial in side) for side in (baseline, miner))
    n = max(len(baseline), len(miner))
    before = _mean_tokens([t for t in baseline if t.solved or formula.averages_failed_baseline])
    after = _mean_tokens(miner)
    r = min(max(math.log2(before / after), -2), 2) if before and after else 0.0
    group: Literal["main", "hard", "ignored"] = "main" if x > 1 else "hard" if y else "ignored"
    score: float | None = None
    if group != "ignored":
        ahead = y > x
        score = r + formula.bonus(x, y, n) if ahead else formula.level_or_behind(x, y, r)
        score = min(max(score, 0.0) if group == "hard" else score, formula.high)
    return TaskScore(
        task=task,
        group=group,
        runs=n,
        baseline_solved=x,
        solved=y,
        baseline_tokens=before,
        tokens=after,
        score=score,
        majority=2 * y > len(miner),
        saving=_saving([(baseline, miner)]),
    )


def _mean_tokens(trials: Sequence[Trial]) -> float | None:
    counted = [trial.tokens for trial in trials if trial.tokens]
    return fmean(counted) if counted else None


def _saving(tasks: Sequence[tuple[Sequence[Trial], Sequence[Trial]]]) -> float | None:
    if any(trial.tokens is None for sides in tasks for side in sides for trial in side):
        return None
    before, after = (
        math.fsum(fmean(trial.tokens or 0 for trial in sides[side]) for sides in tasks)
        for side in (0, 1)
    )
    return round(1 - after / before, 12) if before else None  # so that exactly 10% is 10%


def _first_gate(paired: Paired, saving: float | None) -> Gate:
    def pooled(side: int) -> Fraction:
        trials = [trial for sides in paired.values() for trial in sides[side]]
        return Fraction(sum(trial.solved for trial in trials), len(trials))

    gap = pooled(1) - pooled(0)
    detail = f"resolve rate {float(gap) * 100:+.1f} points (needs -5)"
    return _gate("stage 1", gap >= Fraction(-1, 20), detail, saving, 0)


def _second_gate(tasks: Sequence[TaskScore], saving: float | None) -> Gate:
    solved, needed = sum(task.majority for task in tasks), math.ceil(len(tasks) / 2)
    detail = f"{solved} of {len(tasks)} tasks solved in most attempts (needs {needed})"
    return _gate("stage 2", solved >= needed, detail, saving, 0.1)


def _gate(name: str, solves: bool, detail: str, saving: float | None, needed: float) -> Gate:
    shown = "unknown" if saving is None else f"{saving:.1%}"
    passed = solves and (None if saving is None else saving >= needed)
    return Gate(name=name, passed=passed, detail=f"{detail}, saving {shown} (needs {needed:.0%})")
