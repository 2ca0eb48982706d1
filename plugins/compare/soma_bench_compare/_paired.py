"""Each arm against the baseline, task by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from soma_bench_compare import _ratios, _stats, _verdict
from soma_bench_compare._network import Trial, soma_score
from soma_bench_compare._records import Comparison, Estimate, Pairs, SomaScore
from soma_bench_compare._sides import Side
from soma_bench_compare._summary import task_scores


def compare_all(
    baseline: Side, others: Sequence[Side], margin: float, version: str
) -> dict[str, Comparison]:
    """The best of many miners looks good by luck: intervals are Bonferroni's, tests Holm's."""
    confidence = 1 - (1 - _stats.CONFIDENCE) / max(1, len(others))
    raw = [_stats.sign_flip_p(_gaps(baseline, side)) for side in others]
    return {
        side.name: _compare(baseline, side, margin, version, confidence, p, adjusted)
        for side, p, adjusted in zip(others, raw, _stats.holm(raw), strict=True)
    }


def _compare(
    baseline: Side,
    side: Side,
    margin: float,
    version: str,
    confidence: float,
    p: float,
    adjusted: float,
) -> Comparison:
    counts, gaps = _counts(baseline, side), [float(gap) for gap in _gaps(baseline, side)]
    difference = _stats.rate_difference(gaps, confidence) if gaps else None
    verdict = _verdict.on_solving(difference, adjusted, margin)
    shortfall = None
    if verdict == "inconclusive" and gaps:
        shortfall = _verdict.shortfall(counts, margin, confidence)
    cost = _ratios.compared(baseline, side, _ratios.COST, confidence)
    weighted = _ratios.compared(baseline, side, _ratios.WEIGHTED, confidence)
    scores = _score_differences(baseline, side, confidence)
    who = Counter((before > 0, after > 0) for (before, _), (after, _) in counts)
    sentences = [
        _verdict.solving_sentence(
            side.name, baseline.name, verdict, difference, margin, scored=bool(scores)
        ),
        _verdict.spend_sentence(cost, weighted),
        _verdict.shortfall_sentence(shortfall) if shortfall else "",
    ]
    return Comparison(
        arm=side.name,
        verdict=verdict,
        spend_verdict=_verdict.on_spend(cost or weighted),
        summary=" ".join(filter(None, sentences)),
        tasks=len(gaps),
        confidence=confidence,
        pairs=Pairs(
            both=who[True, True],
            only_arm=who[False, True],
            only_baseline=who[True, False],
            neither=who[False, False],
        ),
        resolve_difference=difference,
        p_value=p if gaps else None,
        p_value_adjusted=adjusted if gaps else None,
        token_ratio=_ratios.compared(baseline, side, _ratios.TOKENS, confidence),
        weighted_token_ratio=weighted,
        cost_ratio=cost,
        billed_weighted_token_ratio=_ratios.billed(baseline, side, _ratios.WEIGHTED, confidence),
        billed_cost_ratio=_ratios.billed(baseline, side, _ratios.COST, confidence),
        score_differences=scores,
        shortfall=shortfall,
        soma_score=_network_score(baseline, side, version),
    )


def _counts(baseline: Side, side: Side) -> list[_verdict.TaskCounts]:
    return [(each, side.counts[t]) for t, each in baseline.counts.items() if t in side.counts]


def _gaps(baseline: Side, side: Side) -> list[Fraction]:
    return [Fraction(*after) - Fraction(*before) for before, after in _counts(baseline, side)]


def _score_differences(baseline: Side, side: Side, confidence: float) -> dict[str, Estimate]:
    before, differences = task_scores(baseline), {}
    for name, after in task_scores(side).items():
        if gaps := [after[t] - each for t, each in before.get(name, {}).items() if t in after]:
            differences[name] = _stats.mean(gaps, confidence)
    return differences


def _network_score(baseline: Side, side: Side, version: str) -> SomaScore | None:
    """None if usage cannot be estimated: the formula would read that as no saving."""

    def trials(each: Side, task: str) -> list[Trial]:
        return [
            Trial(result.solved, compared.value.network_weighted if compared else None)
            for result, compared in each.spending[task]
            if result.solved is not None
        ]

    shared = [task for task in baseline.counts if task in side.counts]
    paired = {task: (trials(baseline, task), trials(side, task)) for task in shared}
    score = soma_score(paired, version) if paired else None
    return score if score and score.saving is not None else None
