"""Two agents without a model, which show whether a task can tell a fix from none."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import (
    ROOT,
    Agent,
    Context,
    Ending,
    Failure,
    GoldSetup,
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
    """Applies the gold patch, or runs the solution script. A plan refuses a task with neither."""

    name = "gold"
    summary = "Applies the task's own solution."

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
        return _run_solution(job)


def _run_solution(job: Job) -> Ending:
    sandbox = job.sandbox
    setup = job.task.gold_setup or GoldSetup(path=f"{sandbox.scratch}/solution.sh")
    script = sandbox.path(setup.path)
    with sandbox.acting_as(ROOT):
        if job.task.gold_setup:
            sandbox.claim(posixpath.dirname(script))
        if setup.files:
            sandbox.upload(setup.files, posixpath.dirname(script), without=setup.without)
        text = (job.task.gold_script or "").encode(errors="surrogateescape")
        sandbox.write(script, text, executable=True)
    argv = ["bash", "-c", '"$0"', script] if setup.uses_shebang else ["bash", script]
    return Ending.of(job.run(argv, env=setup.variables))
