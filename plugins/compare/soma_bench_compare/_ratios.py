"""An arm's spending over the baseline's, task by task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from attrs import astuple, frozen

from soma_bench import Result
from soma_bench_compare import _stats
from soma_bench_compare._records import Estimate
from soma_bench_compare._sides import Side
from soma_bench_compare._spend import Compared, Spend

# Far below any real difference. Equal arms must not differ by the noise of floating point.
_DIGITS = 9


@frozen
class Measure:
    of_spend: Callable[[Spend], float | None]
    is_cost: bool = False


TOKENS = Measure(lambda spend: spend.total)
WEIGHTED = Measure(lambda spend: spend.weighted)
NETWORK = Measure(lambda spend: spend.network_weighted)
COST = Measure(lambda spend: spend.cost, is_cost=True)


@frozen
class Bounds:
    low: float
    value: float
    high: float


def compared(baseline: Side, side: Side, measure: Measure, confidence: float) -> Estimate | None:
    """Its interval holds whichever end of its unknown usage each arm was at."""

    def by_task(arm: Side, other: Side) -> dict[str, Bounds | None]:
        return {task: _mean(amounts(arm, other, task, measure)) for task in arm.spending}

    return _ratio(by_task(side, baseline), by_task(baseline, side), confidence)


def amounts(side: Side, other: Side, task: str, measure: Measure) -> list[Bounds | None]:
    """Of the arm's attempts at a task. A failure is no saving.

    An attempt that crashed or was stopped counts as at least the mean of those that the other arm
    finished. That holds for the baseline too, so that equal arms stay equal.
    """
    finished = [each for each in other.spending.get(task, ()) if not _broke_off(each[0])]
    least = _mean([_compared(*each, measure) for each in finished]) if finished else None
    found = []
    for result, spending in side.spending[task]:
        amount = _compared(result, spending, measure)
        if amount and least and _broke_off(result):
            amount = Bounds(*map(max, astuple(amount), astuple(least)))
        found.append(amount)
    return found


def _broke_off(result: Result) -> bool:
    return bool(result.failure and result.failure.phase == "run" and not result.solved)


def billed(baseline: Side, side: Side, measure: Measure, confidence: float) -> Estimate | None:
    def by_task(arm: Side) -> dict[str, Bounds | None]:
        return {
            task: _mean([_billed(result, measure) for result, _ in attempts])
            for task, attempts in arm.spending.items()
        }

    return _ratio(by_task(side), by_task(baseline), confidence)


def compared_by_task(side: Side, measure: Measure) -> dict[str, Bounds | None]:
    return {
        task: _mean([_compared(result, each, measure) for result, each in attempts])
        for task, attempts in side.spending.items()
    }


def _billed(result: Result, measure: Measure) -> Bounds | None:
    spend = Spend.billed(result.usage)
    amount = measure.of_spend(spend) if spend else None
    if measure.is_cost:  # a manifest's target may give its cost without its tokens
        amount = result.usage.cost
    return None if amount is None else Bounds(amount, amount, amount)


def _compared(result: Result, spending: Compared | None, measure: Measure) -> Bounds | None:
    if spending is None:
        return _billed(result, measure)
    low, value, high = map(measure.of_spend, (spending.low, spending.value, spending.high))
    if low is None or value is None or high is None:
        return None
    return Bounds(low, value, high)


def _mean(attempts: Sequence[Bounds | None]) -> Bounds | None:
    known = [each for each in attempts if each]
    if len(known) < len(attempts):
        return None
    return Bounds(
        fmean(each.low for each in known),
        fmean(each.value for each in known),
        fmean(each.high for each in known),
    )


def _ratio(
    arm: Mapping[str, Bounds | None], baseline: Mapping[str, Bounds | None], confidence: float
) -> Estimate | None:
    """None if any attempt's figure is unknown: leaving it out could favour either arm."""
    tasks = [task for task in baseline if task in arm]
    top = [bounds for task in tasks if (bounds := arm[task])]
    bottom = [bounds for task in tasks if (bounds := baseline[task])]
    if not tasks or len(top) < len(tasks) or len(bottom) < len(tasks):
        return None
    middle = _stats.ratio([t.value for t in top], [b.value for b in bottom], confidence)
    if middle is None:
        return None
    least = _stats.ratio([t.low for t in top], [b.high for b in bottom], confidence)
    most = _stats.ratio([t.high for t in top], [b.low for b in bottom], confidence)
    ends = [end for each in (least, middle, most) if each for end in (each.low, each.high)]
    known = [round(end, _DIGITS) for end in ends if end is not None]
    if most is None or len(known) < len(ends):
        return Estimate(round(middle.value, _DIGITS))
    return Estimate(round(middle.value, _DIGITS), min(known), max(known))
