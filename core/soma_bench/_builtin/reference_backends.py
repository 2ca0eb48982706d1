"""Two agents without a model, which show whether a task can tell a fix from none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import (
    Agent,
    Context,
    Ending,
    Failure,
    InfrastructureError,
    Job,
    Mount,
    Sandboxes,
    Settings,
    Task,
)


class NoopBackend:
    """It is its own `Agent`, since it has nothing to open."""

    name = "noop"
    summary = "Changes nothing."
    options = ()
    needs_model = False
    calls_model = False

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        return {}

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        return nullcontext(self)

    def prepare(self, task: Task) -> Sequence[Mount]:
        return ()

    def solve(self, job: Job) -> Ending:
        return Ending(summaries=0, exit_code=0)


class GoldBackend(NoopBackend):
    """Applies the gold patch, or runs the task's solution script."""

    name = "gold"
    summary = "Applies the task's own solution."

    def prepare(self, task: Task) -> Sequence[Mount]:
        if not task.has_solution:
            message = f"{task.instance_id} has neither a gold patch nor a solution script."
            raise InfrastructureError(message, retryable=False)
        return ()

    def solve(self, job: Job) -> Ending:
        from soma_bench import patches

        if job.task.gold_patch:
            applied = patches.apply(
                job.sandbox, job.task.gold_patch.encode(errors="surrogateescape")
            )
            if applied.ok:
                return Ending(summaries=0, exit_code=0)
            message = f"The gold patch does not apply: {applied.detail}"
            return Ending(summaries=0, exit_code=1, failure=Failure("agent", "run", message))
        script = f"{job.sandbox.scratch}/solution.sh"
        job.sandbox.write(script, (job.task.gold_script or "").encode(errors="surrogateescape"))
        return Ending.of(job.run(["bash", script]))
