"""What a run and its scorecard say about stopping."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from soma_bench_compare._arms import ArmResults
from soma_bench_compare._formats import count
from soma_bench_compare._records import Comparison, Stopping, Verdict


def reason(verdict: Verdict) -> str:
    """Of a decision."""
    return f"{verdict.replace('_', ' ')} than the baseline"


def on_stopping(stopping: Stopping, verdict: Verdict) -> str:
    """For a comparison's summary. A narrower margin may leave a decided arm with no verdict."""
    is_decided = stopping.decided and verdict != "inconclusive"
    state = "Decided after" if is_decided else "This rests on the first"
    sentence = (
        f"{state} {stopping.tasks:,} of {count(stopping.planned_tasks, 'task')} in a random "
        "order. The intervals allow for early stopping."
    )
    if stopping.incomplete_tasks:
        sentence += f" On {count(stopping.incomplete_tasks, 'task')}, an attempt has no outcome."
    return sentence


def on_nothing_counted(arm: str, baseline: str) -> str:
    """Later tasks may well be finished."""
    return f"Tasks count in order, and the first is not yet finished in both {arm} and {baseline}."


def notes(arms: Sequence[ArmResults], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """How to read the figures of the comparisons that were made under a stop rule."""
    watched = {each.arm: each.stopping for each in comparisons if each.stopping}
    for arm in arms:
        rules = (rule for run in arm.runs for rule in run.setup.stop_rules.values())
        if any(rule.seed is None and arm.own_name in rule.decisions for rule in rules):
            yield (
                f"A stop rule ended {arm.name} early, and its tasks were not in a random order. "
                "They may not represent the suite, and the intervals do not allow for stopping."
            )
    if not watched:
        return
    yield (
        f"The intervals of {', '.join(watched)} are wider than usual, to allow for early stopping. "
        "A comparison counts only the first tasks of the random order, while an arm's totals "
        "count all that it ran. The difference at which a run stops tends to be overstated, so "
        "rely on its interval. For the ordinary scorecard, finish the run without the stop rule."
    )
    if any(each.incomplete_tasks for each in watched.values()):
        yield (
            "Where an attempt has no outcome, the verdict's interval covers both possible "
            "outcomes. A task with no outcome in either arm is left out."
        )
    if any(each.stopping and each.soma_score for each in comparisons):
        yield (
            "With early stopping, the SOMA score's interval is approximate, and its gate does not "
            "allow for chance."
        )
