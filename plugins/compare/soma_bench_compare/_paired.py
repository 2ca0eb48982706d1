"""Each arm against its baseline, task by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction

from soma_bench_compare import _ratios, _sentences, _stats, _verdict
from soma_bench_compare._arms import (
    ArmResults,
    Baselines,
    Tally,
    gains_by_task,
    matched_tallies,
    paired_tallies,
)
from soma_bench_compare._records import Comparison, Estimate, Pairs, SomaScore
from soma_bench_compare._score.of_arms import scores_of
from soma_bench_compare._steps import paired_counts


def compare_all(
    baselines: Baselines, margin: float, version: str, labels: Mapping[str, str]
) -> dict[str, Comparison]:
    """By the arm's name. `version` and the user's `labels` of complexity are for the SOMA score.

    The best of many miners looks good by luck, so intervals are Bonferroni's and tests Holm's.
    """
    confidence = 1 - (1 - _stats.CONFIDENCE) / max(1, len(baselines))
    p_values = [_stats.sign_flip_p(_gaps(baseline, arm)) for arm, baseline in baselines.items()]
    adjusted = _stats.holm(p_values)
    scores = scores_of(baselines, version, labels, confidence)
    return {
        arm.name: _compare(
            baselines[arm], arm, margin, scores.get(arm), confidence, p_value, p_adjusted
        )
        for arm, p_value, p_adjusted in zip(baselines, p_values, adjusted, strict=True)
    }


def _compare(
    baseline: ArmResults,
    arm: ArmResults,
    margin: float,
    soma_score: SomaScore | None,
    confidence: float,
    p_value: float,
    p_adjusted: float,
) -> Comparison:
    tallies = paired_tallies(baseline, arm)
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
    # Tokens cannot stand in for a cost that has a miner's own calls in it.
    spend = cost if arm.service_usage or baseline.service_usage else cost or weighted
    if spend is None and weighted:
        sentences.append(_sentences.on_unknown_cost_with_services(weighted))
    else:
        sentences.append(_sentences.on_spend(cost, weighted))
    shortfall = None
    if verdict == "inconclusive" and tallies:
        shortfall = _verdict.shortfall(tallies, margin, confidence)
    if shortfall:
        sentences.append(_sentences.on_shortfall(shortfall))

    gains = sorted(gains_by_task(baseline, arm).items())
    return Comparison(
        arm=arm.name,
        baseline=baseline.name,
        verdict=verdict,
        spend_verdict=_verdict.on_spend(spend),
        summary=" ".join(sentences),
        tasks=len(gaps),
        confidence=confidence,
        pairs=_who_solved(list(matched_tallies(baseline, arm).values())),
        tasks_gained=tuple(task for task, gain in gains if gain > 0),
        tasks_lost=tuple(task for task, gain in gains if gain < 0),
        resolve_difference=difference,
        p_value=p_value if gaps else None,
        p_value_adjusted=p_adjusted if gaps else None,
        token_ratio=_ratios.compared(baseline, arm, _ratios.TOKENS, confidence),
        weighted_token_ratio=weighted,
        cost_ratio=cost,
        billed_weighted_token_ratio=_ratios.billed(baseline, arm, _ratios.WEIGHTED, confidence),
        billed_cost_ratio=_ratios.billed(baseline, arm, _ratios.COST, confidence),
        score_differences=scores,
        step_counts=paired_counts(baseline, arm, confidence),
        shortfall=shortfall,
        soma_score=soma_score,
    )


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
        for before, after in paired_tallies(baseline, arm)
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
