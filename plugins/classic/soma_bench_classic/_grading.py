"""Which grader judges a SWE-bench task under the classic flags, and what it needs for that."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

import soma_bench_rows as rows
import soma_bench_swebench as swebench
from soma_bench import Registry, Settings, Task, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._printing import say
from soma_bench_classic._tasks import Lookup

_FOR_A_HARNESS: options.Group = (swebench.CACHE_LEVEL, swebench.MAX_WORKERS, swebench.RUN_ID_PREFIX)


def ready_to_grade(tasks: Sequence[Task], registry: Registry, settings: Settings) -> list[Task]:
    """The tasks with the grader that the flags ask for, and all that it needs."""
    harness = settings.origin(swebench.HARNESS_ROOT) or settings.origin(swebench.HARNESS_PYTHON)
    is_graded = settings[options.GRADE] and any(map(_is_swebench, tasks))
    if not (harness and is_graded):
        for origin in filter(None, map(settings.origin, _FOR_A_HARNESS)):
            say(f"{origin} has an effect only when a harness root or Python grades a patch.")
    if not is_graded:
        if harness:
            say(f"{harness} has an effect only on SWE-bench tasks, with {_options.GRADE.flag}.")
        return list(tasks)
    if harness:
        return [_with_own_harness(task) for task in tasks]
    lookup = Lookup(registry)
    return [_with_test_script(task, lookup, settings) for task in tasks]


def _is_swebench(task: Task) -> bool:
    return task.grading.grader == swebench.GRADER


def _with_own_harness(task: Task) -> Task:
    if not _is_swebench(task):
        return task
    return evolve(task, grading=evolve(task.grading, grader=swebench.HARNESS_GRADER))


def _with_test_script(task: Task, lookup: Lookup, settings: Settings) -> Task:
    """Older manifests lack the columns that swebench 5 grades with; their dataset has them."""
    benchmark = rows.benchmark_of(task)
    if not _is_swebench(task) or task.grading.data.get("eval_script") or not benchmark:
        return task
    try:
        whole = lookup.find(task.instance_id, benchmark, settings)
    except UsageError as error:
        cause = f"{task.instance_id} can only be graded with its row of {benchmark}"
        raise UsageError(f"{cause}. {error}") from None
    data = {**whole.grading.data, **task.grading.data}
    return evolve(task, grading=evolve(task.grading, data=data))
