"""A prediction interval for the summed cost of attempts, with the task as the unit.

An attempt costs its task's size times its arm's level, times noise. Costs have a heavy tail, which
a few tasks rarely show. So the interval is made on a log scale, reaches further up than down, and
each spread starts from a usual one, which the attempts outweigh as they grow in number.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from soma_bench._run.forecast.bills import Cost

# Spreads are standard deviations over the mean. The usual ones count as this many tasks.
_USUAL_SPREAD_OF_TASKS = 1.5
_USUAL_SPREAD_OF_ATTEMPTS = 0.7
_WEIGHT_OF_THE_USUAL = 2
# In standard errors. They were chosen by simulation, and the tests check what they cover.
_REACH_DOWN = 2.1
_REACH_UP = 2.9
# How far an arm may be from the one that stands in for it: a standard deviation of the logarithm.
_SPREAD_OF_ARMS = 0.4


class Paid(NamedTuple):
    """What one attempt cost."""

    task: str
    arm: str
    cost: float


class ToPay(NamedTuple):
    """An attempt that is left."""

    task: str
    arm: str
    """One that has paid attempts."""
    is_stand_in: bool = False
    """Whether that is another arm than the attempt's own."""


def predict(
    finished: Sequence[Paid],
    left: Sequence[ToPay],
    *,
    cut_short: Sequence[Paid] = (),
    selection_error: float = 0.0,
) -> Cost:
    """The cost of what is `left`. Attempts that were `cut_short` would have cost at least so much.

    `selection_error` is how far the finished tasks may be from the others by how they were chosen,
    as a standard deviation of the logarithm.
    """
    fit = _Fit(finished, cut_short)
    by_task: defaultdict[str, float] = defaultdict(float)
    by_arm: defaultdict[str, float] = defaultdict(float)
    borrowed = 0.0
    for attempt in left:
        cost = fit.sizes.get(attempt.task, fit.mean_size) * fit.levels[attempt.arm]
        by_task[attempt.task] += cost
        by_arm[attempt.arm] += cost
        borrowed += cost * attempt.is_stand_in
    value = math.fsum(by_task.values())
    if not value:
        return Cost()

    # Variances, relative to the value: of what the past shows, and of what is still to come.
    new = [cost / value for task, cost in by_task.items() if task not in fit.sizes]
    known = {task: cost / value for task, cost in by_task.items() if task in fit.sizes}
    past = fit.task_variance * sum(new) ** 2 / len(fit.sizes) + fit.noise(known, finished)
    past += sum(fit.level_variance(arm) * (cost / value) ** 2 for arm, cost in by_arm.items())
    future = fit.task_variance * _squares(new) + fit.noise(known, left)
    past, future = math.log1p(past), math.log1p(future)
    doubts = _squares([_SPREAD_OF_ARMS * borrowed / value, selection_error * sum(new)])
    error = math.sqrt(past + future + doubts)
    # Most sums of skewed costs lie below their mean: those that were seen, and those to come.
    low = value * math.exp(-_REACH_DOWN * error - future)
    high = value * math.exp(_REACH_UP * error + past / 2)
    return Cost(value, low, high * (1 + fit.hidden_share * sum(new)))


class _Fit:
    """Each arm's level and each task's size, with how much they vary."""

    def __init__(self, finished: Sequence[Paid], cut_short: Sequence[Paid]) -> None:
        by_task: defaultdict[str, list[Paid]] = defaultdict(list)
        self._tasks_of: defaultdict[str, set[str]] = defaultdict(set)
        for each in finished:
            by_task[each.task].append(each)
            self._tasks_of[each.arm].add(each.task)
        self.levels = _levels(finished)
        self.sizes = {
            task: sum(each.cost for each in paid) / sum(self.levels[each.arm] for each in paid)
            for task, paid in by_task.items()
        }
        sizes, reached = list(self.sizes.values()), self._reached(cut_short)
        # Short attempts finish first, so without the unfinished tasks all would look cheap. Each
        # counts as the mean of the finished ones that got as far, or else as half done.
        unfinished = [fmean([s for s in sizes if s >= size] or [2 * size]) for size in reached]
        self.mean_size = fmean([*sizes, *unfinished])
        between = [size / self.mean_size - 1 for size in (*sizes, *unfinished) if self.mean_size]
        self.task_variance = _variance(between, len(sizes) - 1, _USUAL_SPREAD_OF_TASKS)
        at_worst = (sum(sizes) + sum(reached)) / len(sizes)
        self.hidden_share = max(0.0, at_worst / self.mean_size - 1) if self.mean_size else 0.0
        """How much more tasks cost if an unfinished one has as far to go as a new one."""

        within = [
            each.cost / (self.sizes[each.task] * self.levels[each.arm]) - 1
            for each in finished
            if self.sizes[each.task]
        ]
        degrees = max(0, len(finished) - len(self.sizes) - len(self.levels) + 1)
        of_attempts = _variance(within, degrees, _USUAL_SPREAD_OF_ATTEMPTS)
        # Without repeated tasks this noise cannot be seen apart, but the tasks' spread holds it.
        self.attempt_variance = of_attempts if degrees else min(of_attempts, self.task_variance)

    def level_variance(self, arm: str) -> float:
        """What it adds that the arm has run only some of the tasks."""
        own = _concentration([self.sizes[task] for task in self._tasks_of[arm]])
        return 2 * self.attempt_variance * max(0.0, own - _concentration(self.sizes.values()))

    def noise(self, shares: Mapping[str, float], attempts: Iterable[Paid | ToPay]) -> float:
        """Of these attempts at tasks of known size. Half of it is taken not to average out."""
        counts = Counter(each.task for each in attempts)
        parts = (share**2 * (1 + 1 / counts[task]) / 2 for task, share in shares.items())
        return self.attempt_variance * math.fsum(parts)

    def _reached(self, cut_short: Sequence[Paid]) -> list[float]:
        """The least size of each task that was begun, and that no attempt has finished."""
        reached: defaultdict[str, float] = defaultdict(float)
        for each in cut_short:
            if each.cost and each.task not in self.sizes and each.arm in self.levels:
                reached[each.task] = max(reached[each.task], each.cost / self.levels[each.arm])
        return list(reached.values())


def _levels(finished: Sequence[Paid]) -> dict[str, float]:
    """Each arm's cost over that of the arm with most tasks, on the tasks that they share."""
    costs: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in finished:
        costs[each.arm][each.task].append(each.cost)
    widest = max(costs, key=lambda arm: len(costs[arm]))
    levels = {}
    for arm, tasks in costs.items():
        shared = tasks.keys() & costs[widest].keys()
        own = math.fsum(fmean(tasks[task]) for task in shared)
        other = math.fsum(fmean(costs[widest][task]) for task in shared)
        levels[arm] = own / other if own and other else 1.0
    return levels


def _variance(deviations: Iterable[float], degrees: int, usual_spread: float) -> float:
    usual = _WEIGHT_OF_THE_USUAL * usual_spread**2
    return (_squares(deviations) + usual) / (degrees + _WEIGHT_OF_THE_USUAL)


def _concentration(sizes: Collection[float]) -> float:
    """One over their number if all are alike, and up to 1 if one of them outweighs the rest."""
    total = math.fsum(sizes)
    return _squares(sizes) / total**2 if total else 1.0


def _squares(values: Iterable[float]) -> float:
    return math.fsum(value**2 for value in values)
