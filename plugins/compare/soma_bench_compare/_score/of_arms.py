"""The score of each arm of a scorecard."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from soma_bench_compare import _ratios
from soma_bench_compare._arms import (
    ArmResults,
    Baselines,
    Tally,
    have_unlike_models,
    matched_attempts,
    matched_tallies,
)
from soma_bench_compare._records import SomaScore
from soma_bench_compare._score.complexity import labels_of
from soma_bench_compare._score.formulas import JudgedAttempt, TaskAttempts
from soma_bench_compare._score.total import score_of

NETWORKS_REPETITIONS = 3


def ranked(
    scores: Mapping[ArmResults, SomaScore], baselines: Baselines
) -> dict[ArmResults, SomaScore]:
    """Each with its place among those on the same baseline."""

    def rank(arm: ArmResults) -> int:
        rivals = [other for other in scores if baselines[other] is baselines[arm]]
        return 1 + sum(scores[other].value > scores[arm].value for other in rivals)

    return {arm: evolve(score, rank=rank(arm)) for arm, score in scores.items()}


def lacks_repetitions(baseline: ArmResults, arm: ArmResults) -> bool:
    """The SOMA score ignores the loss of a task that the baseline solved only once.

    That is meant for tasks that are hard, and with few repetitions it would hide any loss.
    """
    tallies = matched_tallies(baseline, arm).values()
    for before, after in _scored_tasks(baseline, arm).values():
        if before.solved == 1 and after.solved == 0 and before.attempts < NETWORKS_REPETITIONS:
            return True
    return bool(tallies) and not any(before.attempts > 1 for before, _ in tallies)


def _scored_tasks(baseline: ArmResults, arm: ArmResults) -> dict[str, tuple[Tally, Tally]]:
    """Not those with only the first of several attempts, which the formula would take as hard."""
    return {
        task: (before, after)
        for task, (before, after) in matched_tallies(baseline, arm).items()
        if before.attempts > 1 or baseline.planned[task] == arm.planned[task] == 1
    }


def score_of_arm(
    baseline: ArmResults,
    arm: ArmResults,
    version: str,
    from_file: Mapping[str, str],
    confidence: float,
) -> SomaScore | None:
    """None if it cannot have one. `from_file` has the user's labels of complexity."""
    if have_unlike_models(baseline, arm):  # the formula goes by tokens
        return None
    if not _scored_tasks(baseline, arm) or lacks_repetitions(baseline, arm):
        return None
    labels = labels_of(baseline, arm, from_file)
    as_the_network = _attempts(baseline, arm, _ratios.NETWORK)
    with_writes = _attempts(baseline, arm, _ratios.NETWORK_WITH_WRITES)
    score = score_of(as_the_network, with_writes, version, labels, confidence)
    if score.saving is None:  # the formula would read usage that cannot be estimated as no saving
        return None
    return score


def _attempts(
    baseline: ArmResults, arm: ArmResults, measure: _ratios.Measure
) -> dict[str, TaskAttempts]:
    def judged(one: ArmResults, other: ArmResults, task: str) -> list[JudgedAttempt]:
        matched = matched_attempts(one, other, task)
        amounts = _ratios.amounts(one, other, task, measure)
        return [
            JudgedAttempt(bool(result.solved), amount if compared else None)
            for (result, compared), amount in zip(one.spending[task], amounts, strict=True)
            if any(result is each for each in matched)
        ]

    return {
        task: TaskAttempts(judged(baseline, arm, task), judged(arm, baseline, task))
        for task in _scored_tasks(baseline, arm)
    }
