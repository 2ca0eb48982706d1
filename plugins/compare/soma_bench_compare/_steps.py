"""Steps, re-reads and loops, each arm's against its baseline's on the same tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from soma_bench_compare import _formats, _stats
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._records import Comparison, PairedCount

COUNTS = {"steps": "Steps", "re_reads": "Re-reads", "loops": "Loops"}
"""The label of each field of `StepCounts`."""
MEANINGS = (
    "A step is one reply from the model. In a re-read, the agent fetches unchanged text that it "
    "has already seen. A loop is a sequence of up to four actions that occurs at least three times "
    "in a row with the same outputs."
)


def paired_counts(
    baseline: ArmResults, arm: ArmResults, confidence: float
) -> dict[str, PairedCount | None]:
    """By the names in `COUNTS`. None if no task has that count in both arms."""
    return {
        name: _paired(_by_task(baseline, name), _by_task(arm, name), confidence) for name in COUNTS
    }


def step_rows(comparisons: Sequence[Comparison]) -> Iterator[list[str]]:
    """The rows of their table, with a cell for each comparison."""
    for name, label in COUNTS.items():
        counts = [each.step_counts[name] for each in comparisons]
        yield [f"{label} per attempt", *map(_means, counts)]
        yield [f"{label}, difference", *map(_difference, counts)]
    yield ["Tasks recorded in both arms", *map(_tasks, comparisons)]


def _by_task(arm: ArmResults, name: str) -> dict[str, float]:
    """An attempt that a fault or its miner cut short would look like a direct one."""
    counts = defaultdict(list)
    for result, counted in zip(arm.results, arm.step_counts, strict=True):
        miner_failed = result.failure is not None and result.failure.kind == "miner"
        count = getattr(counted, name) if counted else None
        if count is not None and result.ran_its_course and not miner_failed:
            counts[result.benchmark_id].append(count)
    return {task: fmean(each) for task, each in counts.items()}


def _paired(
    before: dict[str, float], after: dict[str, float], confidence: float
) -> PairedCount | None:
    tasks = [task for task in before if task in after]
    if not tasks:
        return None
    return PairedCount(
        tasks=len(tasks),
        baseline=fmean(before[task] for task in tasks),
        arm=fmean(after[task] for task in tasks),
        difference=_stats.mean_gap([after[task] - before[task] for task in tasks], 1, confidence),
    )


def _means(count: PairedCount | None) -> str:
    return f"{count.arm:.2f} against {count.baseline:.2f}" if count else _formats.UNKNOWN


def _difference(count: PairedCount | None) -> str:
    return _formats.interval(
        count.difference if count else None, lambda gap: _formats.signed(gap, 2)
    )


def _tasks(comparison: Comparison) -> str:
    steps = comparison.step_counts["steps"]
    return _formats.whole(steps.tasks if steps else 0)
