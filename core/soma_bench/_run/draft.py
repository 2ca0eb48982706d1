"""An attempt's result while it is being made, and the one way in for plugins' additions."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from attrs import evolve

from soma_bench import options
from soma_bench._model.findings import Evaluation, Failure, Phase
from soma_bench._model.results import Result
from soma_bench._model.row_format import TYPED_METADATA
from soma_bench._model.tasks import Attempt
from soma_bench._model.work import Context

NOT_EVALUATED = Evaluation(status="not-evaluated", reason="The attempt failed.")
RUNNERS_METADATA = TYPED_METADATA | {
    *("run_id", "task", "grader", "tries", "task_files_sha256", "atif_path"),
    *("sandbox", "grading_sandbox", "miner_sandbox", "saved_sandbox"),
    *("agent_network", "network_withheld", "ran_as_service", "servers_left"),
    *("exit_code", "agent_timeout_seconds", "agent_timed_out", "prompt_path"),
    *("finish_reason", "provider_retries", "provider_wait_seconds", "request_repairs"),
    "request_fallbacks",
    "hook_runs",
    *("translation", "token_counts", "refused_routes", "forwarder"),
    *("service_errors", "services_withheld", "services_not_offered", "services_unanswered"),
}
"""The keys of a row's `metadata` that no plugin may use."""


class Draft:
    """Holds the latest version of a frozen `Result`."""

    def __init__(self, attempt: Attempt, context: Context) -> None:
        self.phase: Phase = "prepare"
        """The one that is going on, or was last."""
        self.result = Result(
            instance_id=attempt.task.instance_id,
            benchmark_id=attempt.task.benchmark_id,
            runtime_backend=attempt.arm.backend,
            arm=attempt.arm.name,
            repetition=attempt.repetition,
            run_dir=str(context.folder),
            attempt_dir=attempt.folder,
        )
        self._owners = dict.fromkeys(RUNNERS_METADATA, "the runner")
        grader = attempt.task.grading.grader
        self.note(run_id=context.run_id, task=dict(attempt.task.info), grader=grader)
        if attempt.task.environment.service:
            self.note(ran_as_service=True)

    def set(self, **fields: Any) -> None:
        """Replace fields of the result."""
        self.result = evolve(self.result, **fields)

    def note(self, **metadata: Any) -> None:
        """Add to the runner's own `metadata`."""
        assert metadata.keys() <= RUNNERS_METADATA
        self.set(metadata={**self.result.metadata, **metadata})

    def add_from(self, owner: str, metadata: Mapping[str, Any]) -> None:
        """Add a plugin's `metadata`. A key with another owner stops the run, as it would recur."""
        merged = dict(self.result.metadata)
        for key, value in metadata.items():
            first_owner = self._owners.setdefault(key, owner)
            repeats_the_value = key in merged and merged[key] == value
            if first_owner == owner or repeats_the_value:
                merged[key] = value
            else:
                message = (
                    f"Both {first_owner} and {owner} write {key!r} in a row's metadata. "
                    "Begin a key with its plugin's name."
                )
                self.fail(Failure("infrastructure", self.phase, message, fatal=True))
        self.set(metadata=merged)

    def warn(self, warnings: Iterable[str]) -> None:
        """Add to the row's warnings, from whichever phase or plugin."""
        self.set(warnings=(*self.result.warnings, *warnings))

    def fail(self, failure: Failure) -> None:
        """A later failure replaces an earlier one, unless that one stops the run."""
        if not (self.result.failure and self.result.failure.fatal):
            self.set(failure=failure, evaluation=NOT_EVALUATED)

    def has_failed_by(self, *kinds: str) -> bool:
        """Whether it has a failure of one of these kinds."""
        return self.result.failure is not None and self.result.failure.kind in kinds

    @contextlib.contextmanager
    def timing(self, phase: Phase) -> Iterator[None]:
        """Count the block's time, and any exception in it, under a phase."""
        self.phase, started = phase, time.monotonic()
        try:
            yield
        finally:
            seconds = round(time.monotonic() - started, 3)
            self.set(seconds={**self.result.seconds, phase: seconds})

    def finished(self) -> Result:
        """The result, with the status that its failure stands for."""
        return evolve(self.result, status=_status(self.result.failure))


def _status(failure: Failure | None) -> Literal["completed", "runtime-error", "timeout"]:
    if failure is None:
        return "completed"
    return "timeout" if failure.limit == options.TIMEOUT.name else "runtime-error"
