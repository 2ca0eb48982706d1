"""Each arm against its baseline, task by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction

from attrs import frozen

from soma_bench_compare import _formats, _ratios, _sentences, _stats, _verdict
from soma_bench_compare._arms import (
    ArmResults,
    Baselines,
    Tally,
    gains_by_task,
    matched_tallies,
    paired_tallies,
)
from soma_bench_compare._records import Comparison, Estimate, Pairs, SomaScore, Verdict
from soma_bench_compare._score.of_arms import ranked, score_of_arm
from soma_bench_compare._steps import paired_counts
from soma_bench_compare._stopping import words
from soma_bench_compare._stopping.prefix import Prefix
from soma_bench_compare._stopping.stored import Watched


@frozen(kw_only=True)
class _Test:
    """Whether an arm does as well as its baseline, by the ordinary test or that for stopping."""

    verdict: Verdict
    difference: Estimate | None
    """In resolve rate, or as a share of the way from no work to full marks."""
    tasks: int
    p_value: float
    p_adjusted: float
    confidence: float
    """With which all of the comparison's intervals hold."""


def compare_all(
    baselines: Baselines,
    watched: Mapping[ArmResults, Watched],
    margin: float,
    version: str,
    labels: Mapping[str, str],
) -> dict[str, Comparison]:
    """By the arm's name. `version` and the user's `labels` of complexity are for the SOMA score.

    The best of many miners looks good by luck, so intervals are Bonferroni's and tests Holm's.
    """
    confidence = _stats.for_each_of(len(baselines))
    ordinary = {arm: baseline for arm, baseline in baselines.items() if arm not in watched}
    scores = {}
    for arm, baseline in baselines.items():
        if cut := watched.get(arm):
            score = score_of_arm(cut.baseline, cut.arm, version, labels, cut.level)
        else:
            score = score_of_arm(baseline, arm, version, labels, confidence)
        if score:
            scores[arm] = score
    scores = ranked(scores, baselines)

    found = {}
    for arm, test in _ordinary_tests(ordinary, len(baselines), margin).items():
        found[arm] = _compare(baselines[arm], arm, test, margin, scores.get(arm), confidence)
    for arm, each in watched.items():
        test = _test_under_stopping(each.prefix)
        found[arm] = _compare(
            each.baseline, each.arm, test, margin, scores.get(arm), each.level, each
        )
    return {arm.name: found[arm] for arm in baselines}


def _ordinary_tests(
    baselines: Baselines, comparisons: int, margin: float
) -> dict[ArmResults, _Test]:
    confidence = _stats.for_each_of(comparisons)
    gaps = {arm: _gaps(baseline, arm) for arm, baseline in baselines.items()}
    p_values = [_stats.sign_flip_p(each) for each in gaps.values()]
    # The comparisons under stopping take their share of the error too.
    adjusted = _stats.holm(p_values + [1.0] * (comparisons - len(baselines)))
    tests = {}
    for arm, p_value, p_adjusted in zip(gaps, p_values, adjusted, strict=False):
        shares = [float(gap) for gap in gaps[arm]]
        difference = _stats.rate_difference(shares, confidence) if shares else None
        tests[arm] = _Test(
            verdict=_verdict.on_solving(difference, p_adjusted, margin),
            difference=difference,
            tasks=len(shares),
            p_value=p_value,
            p_adjusted=p_adjusted,
            confidence=confidence,
        )
    return tests


def _test_under_stopping(prefix: Prefix) -> _Test:
    evidence = prefix.evidence
    comparisons = (1 - _stats.CONFIDENCE) / (1 - prefix.confidence)
    p_value = evidence.p_value()
    return _Test(
        verdict=evidence.verdict(),
        difference=evidence.difference(),
        tasks=evidence.tasks,
        p_value=p_value,
        p_adjusted=min(1.0, p_value * comparisons),
        confidence=prefix.confidence,
    )


def _compare(
    baseline: ArmResults,
    arm: ArmResults,
    test: _Test,
    margin: float,
    soma_score: SomaScore | None,
    confidence: float,
    watched: Watched | None = None,
) -> Comparison:
    """`confidence` is what to ask of an ordinary interval, which is more under stopping."""
    tallies = paired_tallies(baseline, arm)
    verdict, difference = test.verdict, test.difference
    scores = _score_differences(baseline, arm, confidence)
    cost = _ratios.compared(baseline, arm, _ratios.COST, confidence)
    weighted = _ratios.compared(baseline, arm, _ratios.WEIGHTED, confidence)

    if arm.main_score and difference and not tallies:
        name = arm.main_score.name
        figure = _formats.score_difference(scores.get(name))
        if watched:
            figure = f"{_formats.points(difference)} of the way from no work to full marks"
            if in_its_own_unit := watched.score_difference():
                scores[name] = in_its_own_unit
        sentences = [_sentences.on_scoring(arm.name, baseline.name, verdict, name, figure)]
        difference = None  # the verdict is by the score, and there is no resolve rate
    elif difference:
        sentences = [_sentences.on_solving(arm.name, baseline.name, verdict, difference, margin)]
    elif watched and not watched.stopping.tasks:
        sentences = [words.on_nothing_counted(arm.name, baseline.name)]
    else:
        sentences = [_sentences.on_no_verdicts(arm.name, baseline.name, scored=bool(scores))]
    spend = _ratios.deciding(baseline, arm, cost, weighted)
    spend_verdict = _verdict.on_spend(spend)
    broken = [each.name for each in (arm, baseline) if _ratios.all_broke_off(each)]
    if len(broken) == 1 and spend_verdict == "inconclusive":
        sentences.append(_sentences.on_only_failures(broken[0]))
    elif spend is None and weighted:
        sentences.append(_sentences.on_unknown_cost_with_services(weighted))
    else:
        sentences.append(_sentences.on_spend(cost, weighted))
    shortfall = None
    if watched:
        sentences.append(words.on_stopping(watched.stopping, verdict))
    elif verdict == "inconclusive" and tallies:
        shortfall = _verdict.shortfall(tallies, margin, confidence)
    if shortfall:
        sentences.append(_sentences.on_shortfall(shortfall))

    gains = sorted(gains_by_task(baseline, arm).items())
    return Comparison(
        arm=arm.name,
        baseline=baseline.name,
        verdict=verdict,
        spend_verdict=spend_verdict,
        summary=" ".join(sentences),
        tasks=test.tasks,
        confidence=test.confidence,
        pairs=_who_solved(list(matched_tallies(baseline, arm).values())),
        tasks_gained=tuple(task for task, gain in gains if gain > 0),
        tasks_lost=tuple(task for task, gain in gains if gain < 0),
        resolve_difference=difference,
        p_value=test.p_value if test.tasks else None,
        p_value_adjusted=test.p_adjusted if test.tasks else None,
        token_ratio=_ratios.compared(baseline, arm, _ratios.TOKENS, confidence),
        weighted_token_ratio=weighted,
        cost_ratio=cost,
        billed_weighted_token_ratio=_ratios.billed(baseline, arm, _ratios.WEIGHTED, confidence),
        billed_cost_ratio=_ratios.billed(baseline, arm, _ratios.COST, confidence),
        score_differences=scores,
        step_counts=paired_counts(baseline, arm, confidence),
        shortfall=shortfall,
        soma_score=soma_score,
        stopping=watched.stopping if watched else None,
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
            differences[name] = _stats.mean_gap(gaps, abs(gaps[0]), confidence)
    return differences
