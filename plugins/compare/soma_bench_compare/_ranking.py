"""The order of the arms on one baseline, with only the differences that intervals show."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import frozen

from soma_bench import Score
from soma_bench_compare._records import Comparison, Estimate, Place

_BEST_FIRST = ("better", "no_worse", "inconclusive", "worse")
_SHOWN_TO_BE_SAFE = ("better", "no_worse")


@frozen(eq=False)
class _Entrant:
    comparison: Comparison
    gain: Estimate | None
    """Over the baseline: in resolve rate, or else in the score, where more is better."""

    @property
    def standing(self) -> int:
        return _BEST_FIRST.index(self.comparison.verdict)

    @property
    def is_safe(self) -> bool:
        return self.comparison.verdict in _SHOWN_TO_BE_SAFE

    @property
    def gain_value(self) -> float:
        return self.gain.value if self.gain else -math.inf


def ranking(comparisons: Mapping[str, Comparison], score: Score | None) -> tuple[Place, ...]:
    """Best first, for each baseline that has several arms. `score` is the grader's main one."""
    by_baseline = defaultdict(list)
    for each in comparisons.values():
        by_baseline[each.baseline].append(_Entrant(each, _gain(each, score)))
    groups = (group for group in by_baseline.values() if len(group) > 1)
    return tuple(place for group in groups for place in _places(group, score))


def _places(entrants: Sequence[_Entrant], score: Score | None) -> list[Place]:
    # No saving makes up for lost tasks, so an arm that is worse gets no place.
    rivals = [each for each in entrants if each.gain and each.comparison.verdict != "worse"]
    unmeasured = sum(each.gain is None for each in entrants)  # any of them may yet be ahead

    @functools.cache
    def outdone_by(one: _Entrant) -> int:
        return sum(_lies_above(other.gain, one.gain) for other in rivals)

    def is_ahead(one: _Entrant, other: _Entrant) -> bool:
        if _lies_above(one.gain, other.gain):
            return True
        # A saving must not lift an arm over one that fewer others outdo, or places would circle.
        return outdone_by(one) <= outdone_by(other) and _wins_on_spending(one, other)

    @functools.cache
    def all_ahead_of(one: _Entrant) -> set[_Entrant]:
        ahead = {other for other in rivals if is_ahead(other, one)}
        return ahead.union(*map(all_ahead_of, ahead))

    def place(one: _Entrant) -> Place:
        comparison, best, worst = one.comparison, None, None
        if one in rivals:
            best = 1 + len(all_ahead_of(one))
            worst = len(rivals) + unmeasured - sum(one in all_ahead_of(other) for other in rivals)
        return Place(
            arm=comparison.arm,
            baseline=comparison.baseline,
            rank=best,
            lowest_rank=worst,
            verdict=comparison.verdict,
            spend_verdict=comparison.spend_verdict,
            resolve_difference=comparison.resolve_difference,
            score_difference=comparison.score_differences.get(score.name) if score else None,
            cost_ratio=comparison.cost_ratio,
            weighted_token_ratio=comparison.weighted_token_ratio,
        )

    places = map(place, sorted(entrants, key=_most_promising_first))
    return sorted(places, key=lambda each: (each.rank or math.inf, each.lowest_rank or math.inf))


def _gain(comparison: Comparison, score: Score | None) -> Estimate | None:
    if comparison.resolve_difference or score is None:
        return comparison.resolve_difference
    found = comparison.score_differences.get(score.name)
    if found is None or score.higher_is_better:
        return found
    if found.low is None or found.high is None:
        return Estimate(-found.value)
    return Estimate(-found.value, -found.high, -found.low)


def _wins_on_spending(one: _Entrant, other: _Entrant) -> bool:
    """Only an arm that gives up nothing for its saving, as far as the results show."""
    has_as_good_a_verdict = one.is_safe and one.standing <= other.standing
    if not has_as_good_a_verdict and (other.is_safe or one.gain_value < other.gain_value):
        return False
    ours, theirs = one.comparison, other.comparison
    if "unknown" in (ours.spend_verdict, theirs.spend_verdict):
        return False
    if ours.cost_ratio and theirs.cost_ratio:
        return _lies_above(theirs.cost_ratio, ours.cost_ratio)
    return _lies_above(theirs.weighted_token_ratio, ours.weighted_token_ratio)


def _lies_above(one: Estimate | None, other: Estimate | None) -> bool:
    """Whether the whole of one interval does."""
    if one is None or other is None or one.low is None or other.high is None:
        return False
    return one.low > other.high


def _most_promising_first(one: _Entrant) -> tuple[float, ...]:
    """Among arms of one rank. Spending comes before solving only once solving is settled."""
    ratio = one.comparison.cost_ratio or one.comparison.weighted_token_ratio
    spending = ratio.value if ratio else math.inf
    if one.is_safe:
        return one.standing, spending, -one.gain_value
    return one.standing, -one.gain_value, spending
