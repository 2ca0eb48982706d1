"""Registers the SWE-bench graders."""

from collections.abc import Sequence
from typing import Any, Literal

from soma_bench import Evaluation, Grader, Option, Registry, Settings, Submission, Task, hookimpl
from soma_bench_swebench._options import (
    CACHE_LEVEL,
    GRADER,
    HARNESS_GRADER,
    HARNESS_PYTHON,
    HARNESS_ROOT,
    MAX_WORKERS,
    NAMESPACE,
    PRO_GRADER,
    PRO_SCRIPTS,
    RUN_ID_PREFIX,
)


class SweBench:
    """Grades a row as the official harness would, but in one of our sandboxes."""

    name = GRADER
    summary = "The swebench package's test script and report, in a fresh sandbox."
    options: Sequence[Option[Any]] = ()
    place: Literal["fresh"] = "fresh"

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import _grader

        _grader.check(task, self._registry, settings)

    def needs_network(self, task: Task) -> bool:
        from soma_bench_swebench import _network

        return _network.is_needed(task)

    def warm_up_command(self, task: Task) -> Sequence[str]:
        from soma_bench_swebench import _grader

        return _grader.warm_up_command(task)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import _grader

        return _grader.grade(submission)


class SweBenchPro:
    """Grades a row of SWE-bench Pro with the scripts that its authors wrote for it."""

    name = PRO_GRADER
    summary = "A SWE-bench Pro task's own test script and parser, in a fresh sandbox."
    options: Sequence[Option[Any]] = (PRO_SCRIPTS,)
    place: Literal["fresh"] = "fresh"

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import _grader

        _grader.check_pro(task, self._registry, settings)

    def needs_network(self, task: Task) -> bool:
        # Its scripts may install packages, and its own harness gives every task a network.
        return True

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import _grader

        return _grader.grade_pro(submission)


class Harness:
    """Hands a patch to the user's own harness, which starts its own containers."""

    name = HARNESS_GRADER
    summary = "Runs swebench.harness.run_evaluation of your own checkout or Python."
    options: Sequence[Option[Any]] = (
        HARNESS_ROOT,
        HARNESS_PYTHON,
        NAMESPACE,
        CACHE_LEVEL,
        MAX_WORKERS,
        RUN_ID_PREFIX,
    )
    place: Literal["host"] = "host"

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import _harness

        _harness.check(task, settings)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import _harness

        return _harness.grade(submission)


@hookimpl
def soma_bench_graders(registry: Registry) -> list[Grader]:
    """Offer the graders."""
    return [SweBench(registry), SweBenchPro(registry), Harness()]
