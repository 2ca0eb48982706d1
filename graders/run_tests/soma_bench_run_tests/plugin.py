"""Registers the grader for tasks that have a test image."""

from collections.abc import Sequence
from typing import Any, Literal

from soma_bench import Evaluation, Grader, Option, Settings, Submission, Task, UsageError, hookimpl


class RunTests:
    name = "run_tests"
    summary = "Runs a SOMA task's test image and checks its pytest JSON report."
    options: Sequence[Option[Any]] = ()
    place: Literal["fresh"] = "fresh"

    def check(self, task: Task, settings: Settings) -> None:
        if not (task.grading.data.get("FAIL_TO_PASS") or task.grading.data.get("PASS_TO_PASS")):
            raise UsageError(
                "the row names no test in FAIL_TO_PASS or PASS_TO_PASS. "
                "Add them, leave the task out, or run with --no-grade."
            )

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_run_tests.grader import grade

        return grade(submission)


@hookimpl
def soma_bench_graders() -> list[Grader]:
    return [RunTests()]
