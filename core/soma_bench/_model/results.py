"""What an attempt came to, and the one rule for whether it counts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from soma_bench._model import older_formats, row_format
from soma_bench._model.additions import HookRuns
from soma_bench._model.findings import Capture, Compression, Evaluation, Failure, Forwarding
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import MINER_MODEL, CallFigures, ServiceUsage, StepCounts, Usage
from soma_bench.fields import structure


@frozen(kw_only=True)
class Result:
    """One row of `output.jsonl`."""

    instance_id: str
    benchmark_id: str
    runtime_backend: str
    arm: str
    repetition: int = 1
    status: Literal["completed", "runtime-error", "timeout"] = "completed"
    failure: Failure | None = None
    model: str | None = None
    usage: Usage = Usage()
    """Of the try that this row describes."""
    earlier_usage: Usage = Usage()
    """Of earlier tries, which were interrupted or hit an infrastructure fault."""
    service_usage: Mapping[str, ServiceUsage] = field(factory=dict)
    """Of the miner's own calls in that try, by service. None of it is in `usage`."""
    calls: tuple[CallFigures, ...] = field(default=(), repr=False)
    """The calls that `usage` adds up. Rows of the first release have none: see `metering`."""
    miner_calls: tuple[CallFigures, ...] = field(default=(), repr=False)
    """The same for `miner_usage`."""
    step_counts: StepCounts | None = None
    """None if no call was recorded, or the row is older than these counts: see `metering`."""
    summaries: int | None = None
    """How often the agent summarised its own history; None if its backend cannot tell."""
    agent_setup: int | None = None
    """As `Ending.agent_setup`."""
    compression: Compression = Compression()
    capture: Capture = Capture()
    evaluation: Evaluation = Evaluation(status="not-evaluated")
    seconds: Mapping[str, float] = field(factory=dict)
    """Time in each phase that ran: `prepare`, `run`, `capture`, `grade`."""
    task_sha256: str | None = None
    run_dir: str | None = None
    """The run's folder, which every path in the row lies under."""
    attempt_dir: str | None = None
    """The attempt's folder, relative to `run_dir`."""
    warnings: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(factory=dict)
    """The rest of the row's `metadata`, such as `exit_code`, `task` and `sandbox`."""

    @property
    def key(self) -> AttemptKey:
        """Which attempt this is."""
        return self.benchmark_id, self.arm, self.repetition

    @property
    def run_id(self) -> str | None:
        """Of the start in which its agent ran. The oldest rows have none."""
        return self.metadata.get("run_id")

    @property
    def identity(self) -> Hashable:
        """Equal for a row and its copy in another folder, but not for the attempt run again."""
        work = (self.key, self.run_id, self.seconds.get("run"), self.usage, self.capture.sha256)
        evaluation = self.evaluation
        return (
            work,
            self.set_aside_for,
            self.status,
            evaluation.status,
            self.solved,
            evaluation.score,
        )

    @property
    def exit_code(self) -> int | None:
        """The agent's, if it ran and ended by itself."""
        return self.metadata.get("exit_code")

    @property
    def service_cost(self) -> float | None:
        """Dollars for the miner's own calls. They are part of what its arm costs."""
        return Usage().with_cost_of(self.service_usage.values()).cost

    @property
    def miner_usage(self) -> Usage:
        """Of its compressor's calls to `--miner-model`."""
        return self.service_usage.get(MINER_MODEL, ServiceUsage()).as_usage()

    @property
    def total_usage(self) -> Usage:
        """The agent's calls and `miner_usage`, with the cost of any other service."""
        return self.usage.with_services(self.service_usage.values())

    @property
    def service_errors(self) -> Mapping[str, int]:
        """How many of the miner's own calls got each error code."""
        return dict(self.metadata.get("service_errors", {}))

    @property
    def services_withheld(self) -> bool:
        """Whether its miner declares `services`, and was offered none."""
        return bool(self.metadata.get("services_withheld"))

    @property
    def forwarding(self) -> Forwarding | None:
        """None unless its compressor is a server that forwards the agent's calls."""
        stored = self.metadata.get("forwarder")
        return structure(stored, Forwarding) if stored else None

    @property
    def agent_seconds(self) -> float | None:
        """The agent's time, without waiting for the provider or for a forwarder to start."""
        if "run" not in self.seconds:
            return None
        start = self.forwarding.start_seconds if self.forwarding else 0.0
        return self.seconds["run"] - self.provider_wait_seconds - start

    @property
    def services_not_offered(self) -> list[str]:
        """Those that its miner would have used, had they been on offer."""
        return list(self.metadata.get("services_not_offered", ()))

    @property
    def services_unanswered(self) -> list[str]:
        """Those that failed every call of its miner's."""
        return list(self.metadata.get("services_unanswered", ()))

    @property
    def hook_runs(self) -> HookRuns | None:
        """As `Ending.hook_runs`."""
        stored = self.metadata.get("hook_runs")
        return HookRuns(**stored) if stored else None

    @property
    def provider_retries(self) -> int:
        """How often the proxy sent a call again."""
        return int(self.metadata.get("provider_retries", 0))

    @property
    def provider_wait_seconds(self) -> float:
        """The part of the agent's time that those retries took."""
        return float(self.metadata.get("provider_wait_seconds", 0))

    @property
    def request_repairs(self) -> set[str]:
        """What the proxy had to change in requests before the provider took them."""
        return set(self.metadata.get("request_repairs", ()))

    @property
    def request_fallbacks(self) -> set[str]:
        """What the agent itself changed in its requests after the provider had refused one."""
        return set(self.metadata.get("request_fallbacks", ()))

    @property
    def agent_network(self) -> bool:
        """Whether its agent had a network."""
        return bool(self.metadata.get("agent_network"))

    @property
    def network_withheld(self) -> bool:
        """Whether its task declares a network, and the user chose to give none."""
        return bool(self.metadata.get("network_withheld"))

    @property
    def ran_as_service(self) -> bool:
        """Whether its task was started as a `Service`, which the first release never did."""
        return bool(self.metadata.get("ran_as_service"))

    @property
    def task_files_sha256(self) -> str | None:
        """A second hash, for a task with files that `task_sha256` skips."""
        return self.metadata.get("task_files_sha256")

    @property
    def images(self) -> dict[str, str | None]:
        """The id of each image that the attempt used, by its name."""
        return {facts["image"]: facts.get("image_id") for facts in self._image_facts()}

    @property
    def named_images(self) -> dict[str, str]:
        """The same without those that were built here, which have another id on each machine."""
        return {
            facts["image"]: facts["image_id"]
            for facts in self._image_facts()
            if facts.get("image_id") and not older_formats.image_is_built(facts)
        }

    def _image_facts(self) -> list[Mapping[str, Any]]:
        parts = ("sandbox", "grading_sandbox", "miner_sandbox")
        sandboxes = (self.metadata.get(part) or {} for part in parts)
        return [facts for facts in sandboxes if facts.get("image")]

    @property
    def set_aside_for(self) -> Literal["infrastructure", "run_budget"] | None:
        """Why the attempt does not count for its arm, or None if it does. A resume repeats it.

        Every rate, total, blocker and exit code goes by this and the three properties below.
        """
        if self.failure is None:
            return None
        if self.failure.kind == "infrastructure":
            return "infrastructure"
        # The run's budget stops whichever attempt is running, for what others have spent.
        return "run_budget" if self.failure.limit == "max_cost" else None

    @property
    def ran_its_course(self) -> bool:
        """False if the agent was cut short from outside, which would look like a saving."""
        if self.failure is None or self.set_aside_for is None:
            return True
        return self.failure.phase in ("capture", "grade")

    @property
    def has_answer(self) -> bool:
        """Whether the patch is one that the agent's arm stands behind."""
        if self.failure and self.failure.kind == "miner":
            return False
        return self.ran_its_course and self.capture.status == "captured"

    @property
    def solved(self) -> bool | None:
        """The outcome for a resolve rate; None if the attempt says nothing about it.

        An empty patch, one that the agent made impossible to capture, and a miner's fault count
        against the arm without being tested.
        """
        if self.set_aside_for:
            return None
        if self.failure and (self.failure.kind == "miner" or self.failure.phase == "capture"):
            return False
        if self.evaluation.status == "skipped-empty-patch":
            return False
        return self.evaluation.resolved

    def patch(self) -> bytes | None:
        """The work to grade again or to submit; None if there is none that says anything.

        A loss with no usable patch gives an empty one, so that it stays a loss.
        """
        if not self.has_answer:
            return b"" if self.solved is False else None
        paths = []
        if self.capture.has_changes is not False:
            paths.append(self.capture.patch_path)
        if self.solved and self.evaluation.details.get("with_left_out"):
            paths.append(self.capture.details["left_out_path"])
        return b"".join(Path(path).read_bytes() for path in paths if path)

    def to_row(self) -> dict[str, Any]:
        """As a line of `output.jsonl` has it."""
        return row_format.to_row(self)

    @classmethod
    def from_row(cls, row: Mapping[str, Any], run_dir: str | None = None) -> Result:
        """Read a row of any release. Given `run_dir`, its paths are moved under that folder."""
        return cls(**row_format.fields_of_row(row, run_dir))
