"""How far the arms have got: what is not run yet, and what a decision to stop has spared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from soma_bench_compare._arms import ArmResults
from soma_bench_compare._formats import count


def absent_attempts(arm: ArmResults) -> dict[tuple[str, int], bool]:
    """By task and repetition, whether an attempt that has no result was spared."""
    found = {
        (task, repetition): task in arm.spared_tasks
        for task, repetitions in arm.planned.items()
        for repetition in range(1, repetitions + 1)
    }
    for result in arm.results:
        found.pop((result.benchmark_id, result.repetition), None)
    return found


def unfinished(arms: Sequence[ArmResults]) -> str | None:
    """What a reader must know if attempts are still to run."""
    left = sum(not is_spared for arm in arms for is_spared in absent_attempts(arm).values())
    if not left:
        return None
    planned = left + sum(len(arm.rows) for arm in arms)
    return (
        f"This run is unfinished, with {left:,} of {count(planned, 'attempt')} not run yet. "
        "They count neither as solved nor as lost."
    )


def decisions(arm: ArmResults, *, with_reasons: bool) -> Iterator[str]:
    """A sentence for each of the arm's runs in which a stop rule decided it."""
    for run in arm.runs:
        if decision := run.decisions.get(arm.own_name):
            reason = f": {decision.reason.rstrip('.')}" if with_reasons else ""
            yield f"{arm.name} was decided after {count(decision.tasks, 'task')}{reason}."
