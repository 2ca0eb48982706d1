"""A prediction interval for the summed cost of attempts, with the task as the unit.

An attempt costs its task's size times its arm's level, times noise. Costs have a heavy tail, which
a few tasks rarely show. So the interval is made on a log scale and reaches further up than down,
and a spread that was seen in few tasks is taken to be larger than it looks.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from soma_bench._run.forecast.bills import Cost

# These were chosen by simulation, and the tests check what they cover.
# A spread is a standard deviation over the mean.
_USUAL_SPREAD_OF_TASKS = 1.5
_USUAL_SPREAD_OF_ATTEMPTS = 0.7
_REACH_DOWN = 2.1  # standard errors
_REACH_UP = 2.7
_RARE_TASK = 4  # mean tasks that a dear one would have added, had one been among those seen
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
    paid: float = 0.0
    """What it has cost so far, if it is running."""


def predict(
    finished: Sequence[Paid],
    left: Sequence[ToPay],
    *,
    cut_short: Sequence[Paid] = (),
    selection_error: float = 0.0,
) -> Cost:
    """The cost of what is `left`. Attempts that were `cut_short` would have cost at least so much.

    `selection_error` is how far the finished tasks may be from the others by how they were chosen,
    as a standard deviation of the logarithm. It shrinks for tasks that cost much the same.
    """
    fit = _Fit(finished, cut_short)
    by_task: defaultdict[str, float] = defaultdict(float)
    by_arm: defaultdict[str, float] = defaultdict(float)
    borrowed = 0.0
    for attempt in left:
        cost = max(fit.size_of(attempt.task) * fit.levels[attempt.arm], attempt.paid)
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
    selection_error *= sum(new) * min(1, 2 * math.sqrt(fit.task_variance))
    doubts = _squares([_SPREAD_OF_ARMS * borrowed / value, selection_error])
    error = math.sqrt(past + future + doubts)
    # Most sums of skewed costs lie below their mean: those that were seen, and those to come.
    low = value * math.exp(-_REACH_DOWN * error - future)
    high = value * math.exp(_REACH_UP * error + past / 2)
    high += value * sum(new) * _RARE_TASK / len(fit.sizes)
    low *= 1 - sum(new) * fit.most_below
    high *= 1 + sum(new) * fit.most_above
    paid = math.fsum(attempt.paid for attempt in left)
    return Cost(*(max(0.0, each - paid) for each in (value, low, high)))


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
        reached = self._reached(cut_short)
        self._likely_sizes = _likely_sizes(self.sizes, reached)
        self._mean_size = mean = fmean(self._likely_sizes.values())
        between = [size / mean - 1 for size in self._likely_sizes.values() if mean]
        self.task_variance = _variance(between, len(self.sizes) - 1, _USUAL_SPREAD_OF_TASKS)
        # Unfinished tasks may be like the finished ones, or have as far to go as a new one.
        at_best = fmean(self.sizes.values())
        at_worst = at_best + sum(reached.values()) / len(self.sizes)
        self.most_below = max(0.0, 1 - at_best / mean) if mean else 0.0
        self.most_above = max(0.0, at_worst / mean - 1) if mean else 0.0
        """How far that could move the mean, as a share of it."""

        within = [
            each.cost / (self.sizes[each.task] * self.levels[each.arm]) - 1
            for each in finished
            if self.sizes[each.task]
        ]
        degrees = max(0, len(finished) - len(self.sizes) - len(self.levels) + 1)
        of_attempts = _variance(within, degrees, _USUAL_SPREAD_OF_ATTEMPTS)
        # Without repeated tasks this noise cannot be seen apart, but the tasks' spread holds it.
        self.attempt_variance = of_attempts if degrees else min(of_attempts, self.task_variance)

    def size_of(self, task: str) -> float:
        """As far as its attempts show it, or else the mean."""
        return self._likely_sizes.get(task, self._mean_size)

    def level_variance(self, arm: str) -> float:
        """What it adds that the arm has run only some of the tasks."""
        own = _concentration([self.sizes[task] for task in self._tasks_of[arm]])
        return 2 * self.attempt_variance * max(0.0, own - _concentration(self.sizes.values()))

    def noise(self, shares: Mapping[str, float], attempts: Iterable[Paid | ToPay]) -> float:
        """Of these attempts at tasks of known size. Half of it is taken not to average out."""
        counts = Counter(each.task for each in attempts)
        parts = (share**2 * (1 + 1 / counts[task]) / 2 for task, share in shares.items())
        return self.attempt_variance * math.fsum(parts)

    def _reached(self, cut_short: Sequence[Paid]) -> dict[str, float]:
        """The least size of each task that was begun, and that no attempt has finished."""
        reached: defaultdict[str, float] = defaultdict(float)
        for each in cut_short:
            if each.cost and each.task not in self.sizes and each.arm in self.levels:
                reached[each.task] = max(reached[each.task], each.cost / self.levels[each.arm])
        return reached


def _likely_sizes(finished: Mapping[str, float], reached: Mapping[str, float]) -> dict[str, float]:
    """Of the finished tasks, and of those that have only `reached` some size.

    Short attempts finish first, so the finished ones alone would look cheap. So would the tasks
    before the first unfinished one. An unfinished task counts as the mean of those that got as far.
    If none did, it goes on for as long again as it has been above the mean.
    """
    sizes, mean = dict(finished), fmean(finished.values())
    for task, least in sorted(reached.items(), key=itemgetter(1), reverse=True):
        as_far = [size for size in sizes.values() if size >= least]
        sizes[task] = fmean(as_far or [2 * least - mean])
    return sizes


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
    """As if two more tasks had the usual spread, or a smaller one if these are clearly alike."""
    if not degrees:
        return usual_spread**2
    squares = _squares(deviations)
    at_most = 0.2 + 1.5 * math.sqrt(squares / degrees) + 1 / degrees
    return (squares + 2 * min(usual_spread, at_most) ** 2) / (degrees + 2)


def _concentration(sizes: Collection[float]) -> float:
    """One over their number if all are alike, and up to 1 if one of them outweighs the rest."""
    total = math.fsum(sizes)
    return _squares(sizes) / total**2 if total else 1.0


def _squares(values: Iterable[float]) -> float:
    return math.fsum(value**2 for value in values)
