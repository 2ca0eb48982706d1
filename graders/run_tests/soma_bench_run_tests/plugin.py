"""Registers the grader for tasks that have a test image."""

from collections.abc import Sequence
from typing import Any, Literal

from soma_bench import Evaluation, Grader, Option, Settings, Submission, Task, UsageError, hookimpl
from soma_bench_run_tests import _report


class RunTests:
    """Grades in a fresh sandbox of the task's test image, which holds the hidden tests."""

    name = "run_tests"
    summary = "Runs a SOMA task's test image and checks its pytest JSON report."
    options: Sequence[Option[Any]] = ()
    place: Literal["fresh"] = "fresh"

    def check(self, task: Task, settings: Settings) -> None:
        if not _report.listed_tests(task.grading.data):
            raise UsageError(
                "the row names no test in FAIL_TO_PASS or PASS_TO_PASS. "
                "Add them, leave the task out, or run with --no-grade."
            )

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_run_tests._grader import grade

        return grade(submission)


@hookimpl
def soma_bench_graders() -> list[Grader]:
    """Offer the grader."""
    return [RunTests()]
