"""An arm's spending over the baseline's, task by task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from attrs import frozen

from soma_bench import Result, ServiceUsage, jev
from soma_bench.metering import JEV_WEIGHT
from soma_bench_compare import _stats
from soma_bench_compare._arms import ArmResults, have_unlike_models
from soma_bench_compare._records import Estimate
from soma_bench_compare._spend import Bounds, ComparedSpend, Spend

# Far below any real difference. Equal arms must not differ by the noise of floating point.
_DIGITS = 9


@frozen
class Measure:
    """What a ratio is of."""

    of_spend: Callable[[Spend], float | None]
    of_services: Callable[[Result], float | None] = lambda result: 0.0
    """What the miner's calls to Jev add. Those to its model are in the spend."""
    is_cost: bool = False


def _jev_term(result: Result) -> float:
    return JEV_WEIGHT * (jev_usage(result).input_tokens or 0)


def jev_usage(result: Result) -> ServiceUsage:
    """Of the attempt's calls to Jev."""
    return result.service_usage.get(jev.NAME, ServiceUsage())


TOKENS = Measure(lambda spend: spend.total)
WEIGHTED = Measure(lambda spend: spend.weighted)
NETWORK = Measure(lambda spend: spend.network_weighted, _jev_term)
NETWORK_WITH_WRITES = Measure(lambda spend: spend.weighted, _jev_term)
COST = Measure(lambda spend: spend.cost, lambda result: jev_usage(result).cost, is_cost=True)


def compared(
    baseline: ArmResults, arm: ArmResults, measure: Measure, confidence: float
) -> Estimate | None:
    """The ratio of what the arms themselves caused. Its interval holds any unknown usage."""
    if not _compares(baseline, arm, measure):
        return None

    def by_task(one: ArmResults, other: ArmResults) -> dict[str, Bounds | None]:
        return {task: _mean(amounts(one, other, task, measure)) for task in one.spending}

    return _ratio(by_task(arm, baseline), by_task(baseline, arm), confidence)


def deciding(
    baseline: ArmResults, arm: ArmResults, cost: Estimate | None, weighted: Estimate | None
) -> Estimate | None:
    """Which of the two ratios the verdict on spending goes by."""
    # Tokens cannot stand in for a cost that has a miner's own calls in it.
    return cost if arm.service_usage or baseline.service_usage else cost or weighted


def billed(
    baseline: ArmResults, arm: ArmResults, measure: Measure, confidence: float
) -> Estimate | None:
    """The ratio of what was billed for the same attempts."""
    if not _compares(baseline, arm, measure):
        return None

    def by_task(one: ArmResults) -> dict[str, Bounds | None]:
        return {
            task: _mean([_billed(result, measure) for result, _ in attempts])
            for task, attempts in one.spending.items()
        }

    return _ratio(by_task(arm), by_task(baseline), confidence)


def amounts(arm: ArmResults, other: ArmResults, task: str, measure: Measure) -> list[Bounds | None]:
    """Of the arm's attempts at a task. A failure is no saving.

    An attempt that crashed or was stopped counts as at least the mean of those that the other arm
    finished. That holds for the baseline too, so that equal arms stay equal.
    """
    finished = [
        _compared(result, spending, measure)
        for result, spending in other.spending.get(task, ())
        if not _broke_off(result)
    ]
    least = _mean(finished) if finished else None
    found = []
    for result, spending in arm.spending[task]:
        amount = _compared(result, spending, measure)
        if amount and least and _broke_off(result):
            amount = amount.at_least(least)
        found.append(amount)
    return found


def compared_by_task(arm: ArmResults, measure: Measure) -> dict[str, Bounds | None]:
    """The mean that one arm's attempts at each task caused, with no regard to another arm."""
    return {
        task: _mean([_compared(result, spending, measure) for result, spending in attempts])
        for task, attempts in arm.spending.items()
    }


def all_broke_off(arm: ArmResults) -> bool:
    """If so, `amounts` hides any saving of the arm's."""
    results = [result for task in arm.spending.values() for result, _ in task]
    return bool(results) and all(map(_broke_off, results))


def _compares(baseline: ArmResults, arm: ArmResults, measure: Measure) -> bool:
    return measure.is_cost or not have_unlike_models(baseline, arm)


def _broke_off(result: Result) -> bool:
    return result.failure is not None and result.failure.phase == "run" and not result.solved


def _billed(result: Result, measure: Measure) -> Bounds | None:
    if measure.is_cost:  # a manifest's target may give its cost without its tokens
        amount = (result.usage + result.miner_usage).cost
    else:
        spend = Spend.billed_for(result)
        amount = measure.of_spend(spend) if spend else None
    if amount is None:
        return None
    return _with_services(Bounds.exactly(amount), result, measure)


def _compared(result: Result, spending: ComparedSpend | None, measure: Measure) -> Bounds | None:
    if spending is None:
        return _billed(result, measure)
    low, value, high = map(measure.of_spend, (spending.low, spending.value, spending.high))
    if low is None or value is None or high is None:
        return None
    return _with_services(Bounds(low, value, high), result, measure)


def _with_services(amount: Bounds, result: Result, measure: Measure) -> Bounds | None:
    of_services = measure.of_services(result)
    return None if of_services is None else amount.plus(of_services)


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
    top = list(filter(None, (arm[task] for task in tasks)))
    bottom = list(filter(None, (baseline[task] for task in tasks)))
    if not tasks or len(top) < len(tasks) or len(bottom) < len(tasks):
        return None
    middle = _stats.ratio([t.value for t in top], [b.value for b in bottom], confidence)
    if middle is None:
        return None
    value = round(middle.value, _DIGITS)

    # The interval must hold whichever end of its unknown usage each arm was at.
    least = _stats.ratio([t.low for t in top], [b.high for b in bottom], confidence)
    most = _stats.ratio([t.high for t in top], [b.low for b in bottom], confidence)
    ends = []
    for each in (least, middle, most):
        if each is None or each.low is None or each.high is None:
            return Estimate(value)
        ends += [round(each.low, _DIGITS), round(each.high, _DIGITS)]
    return Estimate(value, min(ends), max(ends))
