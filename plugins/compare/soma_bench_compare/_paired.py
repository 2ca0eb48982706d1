"""Each arm against its baseline, task by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from soma_bench_compare import _ratios, _sentences, _stats, _verdict
from soma_bench_compare._arms import ArmResults, Baselines, Tally
from soma_bench_compare._records import Comparison, Estimate, Pairs, SomaScore
from soma_bench_compare._soma_score import JudgedAttempt, TaskAttempts, soma_score

_NETWORKS_REPETITIONS = 5


def compare_all(baselines: Baselines, margin: float, version: str) -> dict[str, Comparison]:
    """By the arm's name. `version` is that of the SOMA score's formula.

    The best of many miners looks good by luck, so intervals are Bonferroni's and tests Holm's.
    """
    confidence = 1 - (1 - _stats.CONFIDENCE) / max(1, len(baselines))
    p_values = [_stats.sign_flip_p(_gaps(baseline, arm)) for arm, baseline in baselines.items()]
    adjusted = _stats.holm(p_values)
    return {
        arm.name: _compare(baselines[arm], arm, margin, version, confidence, p_value, p_adjusted)
        for arm, p_value, p_adjusted in zip(baselines, p_values, adjusted, strict=True)
    }


def lacks_repetitions(baseline: ArmResults, arm: ArmResults) -> bool:
    """The SOMA score ignores the loss of a task that the baseline solved only once.

    That is meant for tasks that are hard, and with few repetitions it would hide any loss.
    """
    tallies = _paired_tallies(baseline, arm)
    for before, after in tallies:
        if before.solved == 1 and after.solved == 0 and before.attempts < _NETWORKS_REPETITIONS:
            return True
    is_repeated = any(before.attempts > 1 and after.attempts > 1 for before, after in tallies)
    return bool(tallies) and not is_repeated


def _compare(
    baseline: ArmResults,
    arm: ArmResults,
    margin: float,
    version: str,
    confidence: float,
    p_value: float,
    p_adjusted: float,
) -> Comparison:
    tallies = _paired_tallies(baseline, arm)
    gaps = [float(gap) for gap in _gaps(baseline, arm)]
    difference = _stats.rate_difference(gaps, confidence) if gaps else None
    verdict = _verdict.on_solving(difference, p_adjusted, margin)
    scores = _score_differences(baseline, arm, confidence)
    cost = _ratios.compared(baseline, arm, _ratios.COST, confidence)
    weighted = _ratios.compared(baseline, arm, _ratios.WEIGHTED, confidence)

    if arm.main_score and gaps and not tallies:
        name = arm.main_score.name
        sentences = [_sentences.on_scoring(arm.name, baseline.name, verdict, name, scores[name])]
        difference = None  # the verdict is by the score, and there is no resolve rate
    elif difference:
        sentences = [_sentences.on_solving(arm.name, baseline.name, verdict, difference, margin)]
    else:
        sentences = [_sentences.on_no_verdicts(arm.name, baseline.name, scored=bool(scores))]
    sentences.append(_sentences.on_spend(cost, weighted))
    shortfall = None
    if verdict == "inconclusive" and tallies:
        shortfall = _verdict.shortfall(tallies, margin, confidence)
    if shortfall:
        sentences.append(_sentences.on_shortfall(shortfall))

    return Comparison(
        arm=arm.name,
        baseline=baseline.name,
        verdict=verdict,
        spend_verdict=_verdict.on_spend(cost or weighted),
        summary=" ".join(sentences),
        tasks=len(gaps),
        confidence=confidence,
        pairs=_who_solved(tallies),
        resolve_difference=difference,
        p_value=p_value if gaps else None,
        p_value_adjusted=p_adjusted if gaps else None,
        token_ratio=_ratios.compared(baseline, arm, _ratios.TOKENS, confidence),
        weighted_token_ratio=weighted,
        cost_ratio=cost,
        billed_weighted_token_ratio=_ratios.billed(baseline, arm, _ratios.WEIGHTED, confidence),
        billed_cost_ratio=_ratios.billed(baseline, arm, _ratios.COST, confidence),
        score_differences=scores,
        shortfall=shortfall,
        soma_score=_soma_score(baseline, arm, version),
    )


def _shared_tasks(baseline: ArmResults, arm: ArmResults) -> list[str]:
    """Those with an outcome in both."""
    return [task for task in baseline.tallies if task in arm.tallies]


def _paired_tallies(baseline: ArmResults, arm: ArmResults) -> list[tuple[Tally, Tally]]:
    return [(baseline.tallies[task], arm.tallies[task]) for task in _shared_tasks(baseline, arm)]


def _who_solved(tallies: Sequence[tuple[Tally, Tally]]) -> Pairs:
    tasks = Counter((before.solved > 0, after.solved > 0) for before, after in tallies)
    return Pairs(
        both=tasks[True, True],
        only_arm=tasks[False, True],
        only_baseline=tasks[True, False],
        neither=tasks[False, False],
    )


def _gaps(baseline: ArmResults, arm: ArmResults) -> list[Fraction]:
    """By task, from -1 to 1, and above 0 where the arm did better."""
    if arm.only_scores:
        return _score_gaps(baseline, arm)
    return [
        Fraction(after.solved, after.attempts) - Fraction(before.solved, before.attempts)
        for before, after in _paired_tallies(baseline, arm)
    ]


def _score_gaps(baseline: ArmResults, arm: ArmResults) -> list[Fraction]:
    """As shares of the way from no work to full marks, or to the furthest score that was seen."""
    score = arm.main_score
    if score is None:
        return []
    before = baseline.scores.get(score.name, {})
    after = arm.scores.get(score.name, {})
    ends = [score.no_work, *before.values(), *after.values()]
    if score.best is not None:
        ends.append(score.best)
    whole_way = (max(ends) - min(ends)) or 1
    if not score.higher_is_better:
        whole_way = -whole_way
    gaps = ((after[task] - before[task]) / whole_way for task in before if task in after)
    return [Fraction(gap).limit_denominator(1000) for gap in gaps]


def _score_differences(
    baseline: ArmResults, arm: ArmResults, confidence: float
) -> dict[str, Estimate]:
    differences = {}
    for name, after in arm.scores.items():
        before = baseline.scores.get(name, {})
        gaps = [after[task] - before[task] for task in before if task in after]
        if gaps:
            differences[name] = _stats.mean(gaps, confidence)
    return differences


def _soma_score(baseline: ArmResults, arm: ArmResults, version: str) -> SomaScore | None:
    tasks = _shared_tasks(baseline, arm)
    if not tasks or lacks_repetitions(baseline, arm):
        return None
    attempts = {
        task: TaskAttempts(_judged(baseline, arm, task), _judged(arm, baseline, task))
        for task in tasks
    }
    score = soma_score(attempts, version)
    if score.saving is None:  # the formula would read usage that cannot be estimated as no saving
        return None
    return score


def _judged(arm: ArmResults, other: ArmResults, task: str) -> list[JudgedAttempt]:
    amounts = _ratios.amounts(arm, other, task, _ratios.NETWORK)
    return [
        JudgedAttempt(result.solved, amount.value if compared and amount else None)
        for (result, compared), amount in zip(arm.spending[task], amounts, strict=True)
        if result.solved is not None
    ]
