"""Each arm against the baseline, task by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

from soma_bench_compare import _ratios, _stats, _verdict
from soma_bench_compare._network import Trial, soma_score
from soma_bench_compare._records import Comparison, Estimate, Pairs, SomaScore
from soma_bench_compare._sides import Side

_NETWORKS_REPETITIONS = 5


def compare_all(
    baselines: Mapping[Side, Side], margin: float, version: str
) -> dict[str, Comparison]:
    """The best of many miners looks good by luck: intervals are Bonferroni's, tests Holm's."""
    confidence = 1 - (1 - _stats.CONFIDENCE) / max(1, len(baselines))
    raw = [_stats.sign_flip_p(_gaps(baseline, side)) for side, baseline in baselines.items()]
    return {
        side.name: _compare(baselines[side], side, margin, version, confidence, p, adjusted)
        for side, p, adjusted in zip(baselines, raw, _stats.holm(raw), strict=True)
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
    if verdict == "inconclusive" and counts:
        shortfall = _verdict.shortfall(counts, margin, confidence)
    cost = _ratios.compared(baseline, side, _ratios.COST, confidence)
    weighted = _ratios.compared(baseline, side, _ratios.WEIGHTED, confidence)
    scores = _score_differences(baseline, side, confidence)
    who = Counter((before > 0, after > 0) for (before, _), (after, _) in counts)
    if side.main_score and difference and not counts:
        name = side.main_score.name
        first = _verdict.scoring_sentence(side.name, baseline.name, verdict, name, scores[name])
        difference = None
    else:
        first = _verdict.solving_sentence(
            side.name, baseline.name, verdict, difference, margin, scored=bool(scores)
        )
    sentences = [
        first,
        _verdict.spend_sentence(cost, weighted),
        _verdict.shortfall_sentence(shortfall) if shortfall else "",
    ]
    return Comparison(
        arm=side.name,
        baseline=baseline.name,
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
    """By task, from -1 to 1, and above 0 where the arm did better."""
    if side.only_scores:
        return _score_gaps(baseline, side)
    return [Fraction(*after) - Fraction(*before) for before, after in _counts(baseline, side)]


def _score_gaps(baseline: Side, side: Side) -> list[Fraction]:
    """As shares of the way from no work to full marks, or to the furthest score that was seen."""
    if (score := side.main_score) is None:
        return []
    before, after = (each.scores.get(score.name, {}) for each in (baseline, side))
    seen = [score.no_work, *before.values(), *after.values()]
    ends = seen if score.best is None else [*seen, score.best]
    whole_way = (max(ends) - min(ends) or 1) * (1 if score.higher_is_better else -1)
    gaps = ((after[task] - before[task]) / whole_way for task in before if task in after)
    return [Fraction(gap).limit_denominator(1000) for gap in gaps]


def _score_differences(baseline: Side, side: Side, confidence: float) -> dict[str, Estimate]:
    before, differences = baseline.scores, {}
    for name, after in side.scores.items():
        if gaps := [after[t] - each for t, each in before.get(name, {}).items() if t in after]:
            differences[name] = _stats.mean(gaps, confidence)
    return differences


def lacks_repetitions(baseline: Side, side: Side) -> bool:
    """The SOMA score ignores the loss of a task that the baseline solved only once.

    That is meant for tasks that are hard, and with few repetitions it would hide any loss.
    """
    counts = _counts(baseline, side)
    hides_a_loss = any(x == 1 and y == 0 and n < _NETWORKS_REPETITIONS for (x, n), (y, _) in counts)
    return hides_a_loss or (bool(counts) and all(min(n, m) < 2 for (_, n), (_, m) in counts))


def _network_score(baseline: Side, side: Side, version: str) -> SomaScore | None:
    """None if usage cannot be estimated: the formula would read that as no saving."""

    def trials(each: Side, other: Side, task: str) -> list[Trial]:
        amounts = _ratios.amounts(each, other, task, _ratios.NETWORK)
        return [
            Trial(result.solved, amount.value if compared and amount else None)
            for (result, compared), amount in zip(each.spending[task], amounts, strict=True)
            if result.solved is not None
        ]

    if lacks_repetitions(baseline, side):
        return None
    shared = [task for task in baseline.counts if task in side.counts]
    paired = {task: (trials(baseline, side, task), trials(side, baseline, task)) for task in shared}
    score = soma_score(paired, version) if paired else None
    return score if score and score.saving is not None else None
