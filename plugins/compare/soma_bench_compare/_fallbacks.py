"""Arms that are unlike because a provider's fault was worked around in only one of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from soma_bench_compare._arms import ArmResults
from soma_bench_compare._formats import count


def unlike_fallbacks(baseline: ArmResults, arm: ArmResults) -> Iterator[str]:
    """Task by task, so that a provider which refuses the same thing in both blocks nothing."""
    before, after = _by_task(baseline), _by_task(arm)
    tasks = sorted(task for task in before.keys() & after.keys() if before[task] != after[task])
    if tasks:
        changes = {name for task in tasks for each in before[task] ^ after[task] for name in each}
        yield (
            f"{baseline.name} and {arm.name} sent different requests on "
            f"{count(len(tasks), 'task')}, such as {tasks[0]}. After the provider refused a "
            f"request, the agent changed {', '.join(sorted(changes))} in only some attempts. See "
            "`request_fallbacks` in the rows."
        )


def unlike_counts(baseline: ArmResults, arm: ArmResults) -> Iterator[str]:
    """An agent cuts a long file by the count of its tokens, so the arms then read other text."""
    tasks = _tasks_with(baseline, "forwarded") & _tasks_with(arm, "estimated")
    tasks |= _tasks_with(baseline, "estimated") & _tasks_with(arm, "forwarded")
    if tasks:
        yield (
            f"Of {baseline.name} and {arm.name}, one got the provider's token counts and the other "
            f"got estimates, on {count(len(tasks), 'task')} such as {min(tasks)}. See "
            "`token_counts` in the rows."
        )


def _tasks_with(arm: ArmResults, kind_of_count: str) -> set[str]:
    return {
        result.benchmark_id
        for result in arm.results
        if result.metadata.get("token_counts", {}).get(kind_of_count)
    }


def _by_task(arm: ArmResults) -> dict[str, set[frozenset[str]]]:
    found = defaultdict(set)
    for result in arm.results:
        if result.usage.calls:
            found[result.benchmark_id].add(frozenset(result.request_fallbacks))
    return found
