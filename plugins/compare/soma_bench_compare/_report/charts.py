"""Where the marks of each chart go. The template draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import median, quantiles

from attrs import astuple, frozen

from soma_bench import Score
from soma_bench_compare import _formats, _ratios, _stats
from soma_bench_compare._arms import ArmResults, have_unlike_models
from soma_bench_compare._records import Estimate
from soma_bench_compare._scorecard import Scorecard

# The edges of the plot, in the units of the template's SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 466, 12, 236

_Quartiles = tuple[float, float, float]


@frozen
class Axis:
    """Maps a range of values onto a stretch of the drawing."""

    low: float
    high: float
    start: float
    end: float
    """Where `low` and `high` are drawn."""
    ticks: Sequence[tuple[float, str]] = ()
    """Each value and its label."""

    def at(self, value: float) -> float:
        """Where a value is drawn. One outside the range is drawn at its end."""
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


@frozen
class Dot:
    """One arm, by its number, with an interval in each direction."""

    arm: int
    x: Estimate
    y: Estimate
    title: str


@frozen
class Line:
    """One arm's median by call, in a band that holds the middle half of its attempts."""

    arm: int
    middle: str
    band: str
    """These two are lists of SVG points."""
    last: tuple[float, float]


@frozen
class Chart:
    """Two axes, with dots or lines."""

    x: Axis
    y: Axis
    x_label: str
    dots: Sequence[Dot] = ()
    lines: Sequence[Line] = ()


def spend_against_solving(arms: Sequence[ArmResults], card: Scorecard) -> Chart | None:
    """By cost, or by weighted tokens where a cost is unknown. None if those do not serve."""
    by_cost = _spend_chart(arms, card, _ratios.COST, "Cost per attempt", "${:g}".format)
    if by_cost or any(have_unlike_models(arms[0], arm) for arm in arms):
        return by_cost
    return _spend_chart(arms, card, _ratios.WEIGHTED, "Weighted tokens per attempt", _short)


def plotted_score(arms: Sequence[ArmResults]) -> Score | None:
    """What stands in for the resolve rate where tasks are only scored."""
    return arms[0].main_score if arms[0].only_scores else None


def context_sizes(arms: Sequence[Sequence[Sequence[int]]]) -> Chart | None:
    """From each arm's attempts' prompt sizes. A line ends when few attempts are still running."""
    by_arm = [_quartiles_by_call(attempts) for attempts in arms]
    most = max((high for by_call in by_arm for _, _, high in by_call), default=0)
    if not most:
        return None
    calls = max(2, *map(len, by_arm))
    every = math.ceil(_step(calls))
    x = Axis(1, calls, _LEFT, _RIGHT, [(n, str(n)) for n in range(every, calls + 1, every)])
    y = _axis(0, most, _BOTTOM, _TOP, _short)
    lines = [_line(arm, by_call, x, y) for arm, by_call in enumerate(by_arm) if by_call]
    return Chart(x, y, "Model call", lines=lines)


def _spend_chart(
    arms: Sequence[ArmResults],
    card: Scorecard,
    measure: _ratios.Measure,
    label: str,
    spell_tick: Callable[[float], str],
) -> Chart | None:
    score = plotted_score(arms)
    dots = []
    for number, arm in enumerate(arms):
        spend = _per_attempt(arm, measure)
        summary = card.arms[arm.name]
        outcome = summary.scores.get(score.name) if score else summary.resolve_rate
        if spend is None or outcome is None:
            return None
        spelled = _formats.interval(outcome, "{:.3f}".format if score else _formats.percent)
        dots.append(Dot(number, spend, outcome, f"{arm.name}: {spelled}, {spend.value:,.4g}"))
    most = max(dot.x.high or dot.x.value for dot in dots)
    if most <= 0:
        return None
    outcomes = [dot.y for dot in dots]
    y = _score_axis(score, outcomes) if score else _rate_axis(outcomes)
    return Chart(_axis(0, most, _LEFT, _RIGHT, spell_tick), y, label, dots=dots)


def _rate_axis(rates: Sequence[Estimate]) -> Axis:
    low = math.floor(min(rate.low or 0 for rate in rates) * 10) / 10
    high = math.ceil(max(rate.high or 1 for rate in rates) * 10) / 10
    return _axis(low, high, _BOTTOM, _TOP, "{:.0%}".format)


def _score_axis(score: Score, means: Sequence[Estimate]) -> Axis:
    """From no work to full marks if those are known, and upwards is better."""
    if score.best is None:
        ends = [end for mean in means for end in astuple(mean) if end is not None]
    else:
        ends = [score.best, *(mean.value for mean in means)]
    low, high = min(score.no_work, *ends), max(score.no_work, *ends)
    start, end = (_BOTTOM, _TOP) if score.higher_is_better else (_TOP, _BOTTOM)
    return _axis(low, high if high > low else low + 1, start, end, _short)


def _per_attempt(arm: ArmResults, measure: _ratios.Measure) -> Estimate | None:
    by_task = _ratios.compared_by_task(arm, measure)
    means = [bounds.value for bounds in by_task.values() if bounds]
    if not means or len(means) < len(by_task):
        return None
    return _stats.mean(means)


def _quartiles_by_call(attempts: Sequence[Sequence[int]]) -> list[_Quartiles]:
    found = []
    for call in range(max(map(len, attempts), default=0)):
        sizes = [each[call] for each in attempts if len(each) > call]
        if len(sizes) * 10 < len(attempts):
            break
        low = high = float(sizes[0])
        if len(sizes) > 1:
            low, _, high = quantiles(sizes, method="inclusive")
        found.append((low, median(sizes), high))
    return found


def _line(arm: int, by_call: Sequence[_Quartiles], x: Axis, y: Axis) -> Line:
    def points(sizes: Sequence[float]) -> list[str]:
        return [f"{x.at(call)},{y.at(size)}" for call, size in enumerate(sizes, 1)]

    lows, medians, highs = zip(*by_call, strict=True)
    outline = [*points(highs), *reversed(points(lows))]
    last = x.at(len(medians)), y.at(medians[-1])
    return Line(arm, " ".join(points(medians)), " ".join(outline), last)


def _axis(low: float, high: float, start: float, end: float, label: Callable[[float], str]) -> Axis:
    step = _step(high - low)
    # An end that lies on a tick must not get one more from rounding.
    first = math.floor(low / step + 1e-9)
    last = math.ceil(high / step - 1e-9)
    ticks = [(n * step, label(n * step)) for n in range(first, last + 1)]
    return Axis(first * step, last * step, start, end, ticks)


def _step(span: float) -> float:
    """A round distance between ticks that gives about five of them."""
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(size * power for size in (1, 2, 5, 10) if span / (size * power) <= 6)


def _short(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:g}M"
    if number >= 1e3:
        return f"{number / 1e3:g}k"
    return f"{number:g}"
