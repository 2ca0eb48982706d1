"""For a dry run: what difference in resolve rate the plan's tasks can detect."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from attrs import asdict, frozen

from soma_bench import GOLD_ARM, NOOP_ARM, PlanDescription, Run, Settings, options
from soma_bench_compare import _formats, _options, _power, _stats
from soma_bench_compare._arms import own_baseline, paired_tallies, pick_baseline
from soma_bench_compare._gathering import gather

_ENOUGH_TASKS = 20  # for the folder's own disagreement to say more than the usual one


@frozen(kw_only=True)
class Detection:
    """What `detectable_difference` assumes."""

    tasks: int
    repetitions: int
    comparisons: int
    confidence: float
    power: float
    measured_on_tasks: int
    """How many of the folder's tasks show how often arms disagree. With 0 the usual holds."""
    tasks_for_margin: int | None
    """How many it takes to show that an equal arm is no worse. None with a margin of 0."""


def preview(plan: PlanDescription, stored: Run | None, settings: Settings) -> dict[str, Any]:
    """As `PreviewsRuns.preview`."""
    if not plan.graders or plan.arms.keys() <= {GOLD_ARM.name, NOOP_ARM.name}:
        return {"detectable_difference": None, "detection": None}
    # Each arm widens the others' intervals. The scorecard has all of the folder's.
    comparisons = max(1, len(plan.arms.keys() | (stored.setup.arms if stored else ())) - 1)
    confidence = _stats.for_each_of(comparisons)
    repetitions = min(arm.repetitions for arm in plan.arms.values())
    measured = [(gaps.variance_with(repetitions), tasks) for gaps, tasks in _measured(stored)]
    variance, seen = max(measured, default=(_power.Gaps().variance_with(repetitions), 0))
    margin = settings[_options.MARGIN] / 100
    needed = math.ceil(_power.tasks_to_detect(margin, variance, confidence)) if margin else None
    detection = Detection(
        tasks=plan.task_count,
        repetitions=repetitions,
        comparisons=comparisons,
        confidence=confidence,
        power=_power.POWER,
        measured_on_tasks=seen,
        tasks_for_margin=needed,
    )
    difference = smallest_difference(plan.task_count, repetitions, variance, confidence)
    if not settings[options.JSON]:
        print(*_sentences(difference, detection, margin), flush=True)
        if settings[_options.UNTIL_DECIDED]:
            print(f"With {_options.UNTIL_DECIDED.flag} intervals are wider, so you need more.")
    return {"detectable_difference": difference, "detection": asdict(detection)}


def smallest_difference(
    tasks: int, repetitions: int, variance: float, confidence: float
) -> float | None:
    """In steps of a tenth of a point. None if the tasks are too few for any."""
    for step in range(1, 1001):
        difference = step / 1000
        # Arms that are far apart must also disagree often.
        least_variance = difference * (1 - difference) / repetitions
        if _power.detectable(tasks, max(variance, least_variance), confidence) > difference:
            continue
        if _enough_are_lost(tasks, 1 - (1 - difference) ** repetitions, confidence):
            return difference
    return None


def _enough_are_lost(tasks: int, chance: float, confidence: float) -> bool:
    """For the exact test, which needs some lost tasks however clear the interval is."""
    needed = math.ceil(math.log2(2 / (1 - confidence)))
    too_few = sum(
        math.comb(tasks, lost) * chance**lost * (1 - chance) ** (tasks - lost)
        for lost in range(min(needed, tasks + 1))
    )
    return too_few <= 1 - _power.POWER


def _measured(stored: Run | None) -> Iterator[tuple[_power.Gaps, int]]:
    """For each arm that shares enough tasks with its baseline, with their number."""
    if stored is None or len(stored.results) < 2 * _ENOUGH_TASKS:
        return
    arms = gather([stored])
    default = pick_baseline(arms, None)
    for arm in arms:
        tallies = paired_tallies(own_baseline(arm, arms, default), arm)
        if arm is not default and len(tallies) >= _ENOUGH_TASKS:
            yield _power.Gaps.of(tallies), len(tallies)


def _sentences(difference: float | None, detection: Detection, margin: float) -> Iterator[str]:
    size = _formats.count(detection.tasks, "task")
    if detection.repetitions > 1:
        size += f" with {detection.repetitions} repetitions"
    if detection.comparisons > 1:
        size += f", in {detection.comparisons} comparisons,"
    if detection.measured_on_tasks:
        spread = f"arms disagree as on the {detection.measured_on_tasks} tasks that are done"
    else:
        spread = f"two attempts at a task differ {_power.USUAL_DISAGREEMENT:.0%} of the time"
    if difference is None:
        yield f"{size} cannot detect any difference in resolve rate between two arms."
    else:
        yield (
            f"{size} can detect a difference in resolve rate of about {difference * 100:.1f} "
            f"points between two arms, four times in five, if {spread}."
        )
    if detection.tasks_for_margin:
        yield (
            f"To show that an equal arm is no worse, within {margin * 100:g} points, you need "
            f"about {detection.tasks_for_margin:,} tasks."
        )
