"""Where the marks of each chart go. The template draws them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import median, quantiles

from attrs import frozen

from soma_bench_compare import _figures as spell
from soma_bench_compare import _ratios, _stats
from soma_bench_compare._records import Comparison, Estimate, Scorecard
from soma_bench_compare._sides import Side

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 466, 12, 236


@frozen
class Axis:
    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[tuple[float, str]] = ()
    """Each value and its label."""

    def at(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


@frozen
class Dot:
    arm: int
    x: Estimate
    y: Estimate
    title: str


@frozen
class Line:
    arm: int
    middle: str
    band: str
    last: tuple[float, float]


@frozen
class Chart:
    x: Axis
    y: Axis
    x_label: str
    dots: Sequence[Dot] = ()
    lines: Sequence[Line] = ()


@frozen
class Strip:
    """One interval on a line whose middle is no change, in percent of its width."""

    label: str
    figure: str
    interval: str
    low: float
    value: float
    high: float
    tone: str
    margin: float | None = None


def spend_against_solving(sides: Sequence[Side], card: Scorecard) -> Chart | None:
    measures: list[tuple[str, _ratios.Measure, Callable[[float], str]]] = [
        ("Cost per attempt", _ratios.COST, lambda v: f"${v:g}"),
        ("Weighted tokens per attempt", _ratios.WEIGHTED, _short),
    ]
    for label, measure, tick in measures:
        dots = []
        for n, side in enumerate(sides):
            spend, rate = _per_attempt(side, measure), card.arms[side.name].resolve_rate
            if spend and rate:
                title = f"{side.name}: {spell.interval(rate, spell.percent)}, {spend.value:,.4g}"
                dots.append(Dot(n, spend, rate, title))
        most = max((dot.x.high or dot.x.value for dot in dots), default=0)
        if len(dots) == len(sides) and most > 0:
            low = math.floor(min(dot.y.low or 0 for dot in dots) * 10) / 10
            high = math.ceil(max(dot.y.high or 1 for dot in dots) * 10) / 10
            y = _axis(low, high, _BOTTOM, _TOP, "{:.0%}".format)
            return Chart(_axis(0, most, _LEFT, _RIGHT, tick), y, label, dots=dots)
    return None


def context_sizes(arms: Sequence[Sequence[Sequence[int]]]) -> Chart | None:
    """From each arm's attempts' prompt sizes. A line ends when few attempts are still running."""
    columns = [_quartiles_by_call(attempts) for attempts in arms]
    most = max((high for column in columns for _, _, high in column), default=0)
    if not most:
        return None
    calls = max(2, *map(len, columns))
    every = math.ceil(_step(calls))
    x = Axis(1, calls, _LEFT, _RIGHT, [(n, str(n)) for n in range(every, calls + 1, every)])
    y = _axis(0, most, _BOTTOM, _TOP, _short)

    def line(arm: int, column: list[tuple[float, float, float]]) -> Line:
        low, middle, high = (
            [f"{x.at(n)},{y.at(each[part])}" for n, each in enumerate(column, 1)]
            for part in range(3)
        )
        last = x.at(len(column)), y.at(column[-1][1])
        return Line(arm, " ".join(middle), " ".join(high + low[::-1]), last)

    lines = [line(arm, column) for arm, column in enumerate(columns) if column]
    return Chart(x, y, "Model call", lines=lines)


def strips(comparison: Comparison, margin: float) -> list[Strip]:
    found = []
    if difference := comparison.resolve_difference:
        found.append(_strip("Resolve rate", difference, " points", comparison.verdict, margin))
    ratios = {"Cost": comparison.cost_ratio, "Weighted tokens": comparison.weighted_token_ratio}
    for label, ratio in ratios.items():
        if ratio:
            low, high = (None if end is None else end - 1 for end in (ratio.low, ratio.high))
            tone = "better" if (high or 0) < 0 else "worse" if (low or 0) > 0 else "inconclusive"
            found.append(_strip(label, Estimate(ratio.value - 1, low, high), "%", tone))
    return found


def _strip(label: str, gap: Estimate, unit: str, tone: str, margin: float | None = None) -> Strip:
    low, high = (gap.value if end is None else end for end in (gap.low, gap.high))
    reach = 1.15 * max(-low, high, margin or 0, 0.05)
    axis = Axis(-reach, reach, 0, 100)
    ends = " to ".join(spell.signed(end * 100, 1) for end in (low, high))
    return Strip(
        label,
        spell.signed(gap.value * 100, 1) + unit,
        "too few tasks for an interval" if gap.low is None else ends,
        axis.at(low),
        axis.at(gap.value),
        axis.at(high),
        tone,
        None if margin is None else axis.at(-margin),
    )


def _per_attempt(side: Side, measure: _ratios.Measure) -> Estimate | None:
    by_task = _ratios.compared_by_task(side, measure)
    means = [bounds.value for bounds in by_task.values() if bounds]
    return _stats.mean(means) if means and len(means) == len(by_task) else None


def _quartiles_by_call(attempts: Sequence[Sequence[int]]) -> list[tuple[float, float, float]]:
    found: list[tuple[float, float, float]] = []
    while True:
        sizes = [each[len(found)] for each in attempts if len(each) > len(found)]
        if not sizes or len(sizes) * 10 < len(attempts):
            return found
        low, _, high = quantiles(sizes, method="inclusive") if len(sizes) > 1 else sizes * 3
        found.append((low, median(sizes), high))


def _axis(low: float, high: float, start: float, end: float, label: Callable[[float], str]) -> Axis:
    step = _step(high - low)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [(n * step, label(n * step)) for n in range(first, last + 1)]
    return Axis(first * step, last * step, start, end, ticks)


def _step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 5))
    return next(size * power for size in (1, 2, 5, 10) if span / (size * power) <= 6)


def _short(number: float) -> str:
    size, suffix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / size:g}{suffix}"
