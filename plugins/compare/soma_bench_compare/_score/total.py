"""From both arms' attempts to the score, with its interval, its parts and stage 1's gate."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from statistics import fmean

from attrs import evolve

from soma_bench_compare._formats import percent
from soma_bench_compare._records import Estimate, Gate, SomaScore, TaskScore
from soma_bench_compare._score.complexity import LEVELS, Labels
from soma_bench_compare._score.formulas import (
    FORMULAS,
    Formula,
    JudgedAttempt,
    TaskAttempts,
    saving_of,
    task_score,
    total_score,
)
from soma_bench_compare._score.interval import score_interval

_MOST_LOSS_AT_STAGE_1 = Fraction(5, 100)


def score_of(
    by_task: Mapping[str, TaskAttempts],
    with_writes: Mapping[str, TaskAttempts],
    version: str,
    labels: Labels,
    confidence: float,
) -> SomaScore:
    """By one of `FORMULAS`. `with_writes` has the same attempts, with cache writes as input."""
    score = _score(by_task, version, labels, confidence)
    if with_writes == by_task:
        return score
    return evolve(score, with_cache_writes=_score(with_writes, version, labels, confidence))


def _score(
    by_task: Mapping[str, TaskAttempts], version: str, labels: Labels, confidence: float
) -> SomaScore:
    formula = FORMULAS[version]
    whole = _estimate(by_task, formula, confidence)
    by_complexity = {}
    for level in LEVELS:
        its_tasks = {task: by_task[task] for task in by_task if labels.by_task.get(task) == level}
        if its_tasks:
            by_complexity[level] = _estimate(its_tasks, formula, confidence)
    saving = saving_of(by_task.values())
    return SomaScore(
        version=version,
        value=whole.value,
        low=whole.low,
        high=whole.high,
        equal_value=formula.normalised(0),
        saving=saving,
        gates=(_first_gate(by_task.values(), saving),),
        by_complexity=by_complexity,
        complexity_means=_means_of_sets(by_complexity),
        complexity_is_guessed=labels.is_guessed,
        tasks=tuple(
            task_score(task, attempts, formula, labels.by_task.get(task))
            for task, attempts in by_task.items()
        ),
    )


def _estimate(by_task: Mapping[str, TaskAttempts], formula: Formula, confidence: float) -> Estimate:
    """The interval must hold whichever end of its unknown usage each arm was at."""

    def scores(attempts: Mapping[str, TaskAttempts]) -> tuple[TaskScore, ...]:
        # By name, or the order in which attempts happened to end would change the draws.
        return tuple(task_score(task, attempts[task], formula) for task in sorted(attempts))

    likeliest = scores(by_task)
    worst = scores({task: attempts.at_worst() for task, attempts in by_task.items()})
    best = scores({task: attempts.at_best() for task, attempts in by_task.items()})
    value = total_score(likeliest, formula)
    ends = [value]
    for tasks in {worst, likeliest, best}:
        ends += score_interval(tasks, formula, confidence)
    return Estimate(value, min(ends), max(ends))


def _means_of_sets(by_complexity: Mapping[str, Estimate]) -> dict[str, float]:
    pairs_and_all = [each for n in (2, 3) for each in itertools.combinations(by_complexity, n)]
    return {
        "+".join(levels): fmean(by_complexity[level].value for level in levels)
        for levels in pairs_and_all
    }


def _first_gate(tasks: Collection[TaskAttempts], saving: float | None) -> Gate:
    before = _pooled_rate([task.baseline for task in tasks])
    after = _pooled_rate([task.miner for task in tasks])
    if before - after > _MOST_LOSS_AT_STAGE_1:
        passed = False
    elif saving is None:
        passed = None
    else:
        passed = saving >= 0
    solving = f"resolve rate {float(after - before) * 100:+.1f} points (needs -5)"
    detail = f"{solving}, saving {percent(saving)} (needs 0%)"
    return Gate(name="stage 1", passed=passed, detail=detail)


def _pooled_rate(tasks: Sequence[Sequence[JudgedAttempt]]) -> Fraction:
    """A fraction, so that a loss of exactly 5 points passes."""
    outcomes = [each.solved for attempts in tasks for each in attempts]
    return Fraction(sum(outcomes), len(outcomes))
