"""Registers the grader that scores the regions an agent explored.

`Grading.data["ground_truth"]` is that field of a SWE-Explore row. The agent writes its regions to
the first of the task's `outputs`.
"""

from __future__ import annotations

from typing import Literal

from soma_bench import Evaluation, Grader, Settings, Submission, Task, UsageError, hookimpl


class ExploreGrader:
    """Gives a score and no verdict, since exploring solves nothing."""

    name = "explore"
    summary = "Scores explored regions against SWE-Explore's ground truth."
    options = ()
    place: Literal["host"] = "host"

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_explore._regions import Truth

        try:
            Truth.of(task.grading.data.get("ground_truth"))
        except ValueError as error:
            raise UsageError(f"{error}.") from None

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_explore._grader import grade

        return grade(submission)


@hookimpl
def soma_bench_graders() -> list[Grader]:
    """Offer the grader."""
    return [ExploreGrader()]
