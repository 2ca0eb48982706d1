"""Registers the SWE-bench graders."""

from collections.abc import Sequence
from typing import Any, Literal

from soma_bench import Evaluation, Grader, Option, Settings, Submission, Task, hookimpl
from soma_bench_swebench._options import (
    CACHE_LEVEL,
    GRADER,
    HARNESS_GRADER,
    HARNESS_PYTHON,
    HARNESS_ROOT,
    MAX_WORKERS,
    NAMESPACE,
    RUN_ID_PREFIX,
)


class SweBench:
    name = GRADER
    summary = "The swebench package's test script and report, in a fresh sandbox."
    options: Sequence[Option[Any]] = ()
    place: Literal["fresh"] = "fresh"

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import grader

        grader.check(task, settings)

    def needs_network(self, task: Task) -> bool:
        from soma_bench_swebench import network

        return network.is_needed(task)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import grader

        return grader.grade(submission)


class Harness:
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
        from soma_bench_swebench import harness

        harness.check(task, settings)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import harness

        return harness.grade(submission)


@hookimpl
def soma_bench_graders() -> list[Grader]:
    return [SweBench(), Harness()]
