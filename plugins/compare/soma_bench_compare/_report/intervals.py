"""Intervals as bars on a line whose middle is no change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from attrs import frozen

from soma_bench import Score
from soma_bench_compare import _formats, _verdict
from soma_bench_compare._records import Comparison, Estimate
from soma_bench_compare._report.charts import Axis
from soma_bench_compare._scorecard import Scorecard


@frozen
class IntervalBar:
    """One interval, in percent of the line's width."""

    label: str
    figure: str
    interval: str
    low: float
    value: float
    high: float
    tone: str
    """A class of the page's style."""
    margin: float | None = None


@frozen
class _Gap:
    label: str
    estimate: Estimate
    unit: str
    tone: str
    margin: float | None = None

    def spell(self, value: float) -> str:
        """Points and percent are hundredths. A score has no unit."""
        return _formats.signed(value * 100, 1) if self.unit else _formats.signed(value, 3)


def verdict_bars(card: Scorecard, score: Score | None) -> dict[str, list[IntervalBar]]:
    """By arm, one for each of its main figures that is known. `score` is the grader's main one."""
    return {
        name: [_bar(gap, _reach([gap])) for gap in _gaps(each, card.margin, score)]
        for name, each in card.comparisons.items()
    }


def ranking_bars(card: Scorecard, score: Score | None) -> dict[str, dict[str, IntervalBar]]:
    """By arm and by label. Those with one label share a scale, so that the eye can compare them."""
    gaps = {name: list(_gaps(each, card.margin, score)) for name, each in card.comparisons.items()}
    by_label = defaultdict(list)
    for own in gaps.values():
        for gap in own:
            by_label[gap.label].append(gap)
    return {
        name: {gap.label: _bar(gap, _reach(by_label[gap.label])) for gap in own}
        for name, own in gaps.items()
    }


def _gaps(comparison: Comparison, margin: float, score: Score | None) -> Iterator[_Gap]:
    if difference := comparison.resolve_difference:
        yield _Gap("Resolve rate", difference, " points", comparison.verdict, margin)
    elif score and score.name in comparison.score_differences:
        yield _Gap("Score", comparison.score_differences[score.name], "", comparison.verdict)
    ratios = {"Cost": comparison.cost_ratio, "Weighted tokens": comparison.weighted_token_ratio}
    for label, ratio in ratios.items():
        if ratio:
            yield _Gap(label, _as_change(ratio), "%", _verdict.on_spend(ratio))


def _as_change(ratio: Estimate) -> Estimate:
    if ratio.low is None or ratio.high is None:
        return Estimate(ratio.value - 1)
    return Estimate(ratio.value - 1, ratio.low - 1, ratio.high - 1)


def _reach(gaps: Iterable[_Gap]) -> float:
    """How far a line must go to each side of its middle."""
    ends = (
        abs(end or 0)
        for gap in gaps
        for end in (gap.estimate.value, gap.estimate.low, gap.estimate.high, gap.margin)
    )
    return 1.15 * max(0.05, *ends)


def _bar(gap: _Gap, reach: float) -> IntervalBar:
    estimate = gap.estimate
    low = high = estimate.value
    interval = "too few tasks for an interval"
    if estimate.low is not None and estimate.high is not None:
        low, high = estimate.low, estimate.high
        interval = f"{gap.spell(low)} to {gap.spell(high)}"
    axis = Axis(-reach, reach, 0, 100)
    return IntervalBar(
        label=gap.label,
        figure=gap.spell(estimate.value) + gap.unit,
        interval=interval,
        low=axis.at(low),
        value=axis.at(estimate.value),
        high=axis.at(high),
        tone=gap.tone,
        margin=None if gap.margin is None else axis.at(-gap.margin),
    )
