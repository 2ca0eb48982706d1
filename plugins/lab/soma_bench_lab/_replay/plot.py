"""Where the page draws each miner: its saving upwards, and the uses that it cut to the right."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from attrs import frozen

from soma_bench_lab._replay.figures import Json

_Place = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 536, 16, 272  # in the view box of plot.html
_MOST_TICKS = 6
_NUMBERS_WIDTH = 17


@frozen
class Axis:
    """Shares from `low` to `high`, drawn from `start` to `end`."""

    low: float
    high: float
    step: float
    start: float
    end: float

    @classmethod
    def over(cls, shares: Sequence[float], start: float, end: float) -> Axis:
        """One that holds 0 and all the shares, between round numbers."""
        low, high = min(0, *shares), max(0.01, *shares)
        least_step = (high - low) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(least_step))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= least_step)
        return cls(math.floor(low / step) * step, math.ceil(high / step) * step, step, start, end)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and label of each."""
        numbers = range(round(self.low / self.step), round(self.high / self.step) + 1)
        return [(self.place(n * self.step), f"{100 * n * self.step:g}%") for n in numbers]

    def place(self, share: float) -> float:
        """Where a share is drawn."""
        along = (share - self.low) / (self.high - self.low)
        return round(self.start + along * (self.end - self.start), 1)


@frozen
class Point:
    """The miners that are drawn at one place, the best ranked first."""

    x: float
    y: float
    miners: list[Json]
    has_number: bool
    """Otherwise it is a dot, since its number would cover that of a better miner."""


@frozen
class Plot:
    """The miners of a ranking."""

    cut: Axis
    saved: Axis
    points: list[Point]
    """From left to right."""

    @classmethod
    def of(cls, result: Json) -> Plot | None:
        """None if there is nothing to compare."""
        miners = sorted((m for m in result["miners"] if m["rank"]), key=lambda m: m["rank"])
        if len(miners) < 2:
            return None
        ranked_on = [each["tuning"] or each for each in miners]
        cuts = [_cut_share(each["needed_later"]) for each in ranked_on]
        savings = [each["saved"]["weighted_tokens"] for each in ranked_on]
        cut = Axis.over([*cuts, result["ranking"]["max_cut"]], _LEFT, _RIGHT)
        saved = Axis.over(savings, _BOTTOM, _TOP)
        at_place: dict[_Place, list[Json]] = {}
        for miner, its_cut, saving in zip(miners, cuts, savings, strict=True):
            at_place.setdefault((cut.place(its_cut), saved.place(saving)), []).append(miner)
        return cls(cut, saved, _points(at_place))


def _points(at_place: Mapping[_Place, list[Json]]) -> list[Point]:
    """The frontier has first call on the room for a number, and then the better rank."""
    numbered: list[_Place] = []
    for place in sorted(at_place, key=lambda each: not at_place[each][0]["on_frontier"]):
        if all(math.dist(place, other) >= _NUMBERS_WIDTH for other in numbered):
            numbered.append(place)
    return [Point(*place, at_place[place], place in numbered) for place in sorted(at_place)]


def _cut_share(needed_later: Json) -> float:
    return float(needed_later["cut"] / max(needed_later["uses"], 1))
