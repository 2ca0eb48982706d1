"""What an attempt came to. `docs/results.md` shows how these records are stored."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from attrs import field, frozen

from soma_bench._model.errors import InfrastructureError, SomaBenchError

Phase = Literal["prepare", "run", "capture", "grade"]
Number = TypeVar("Number", int, float)


def _plus(a: Number | None, b: Number | None) -> Number | None:
    return None if a is None or b is None else a + b


@frozen(kw_only=True)
class Usage:
    """Tokens and money. The four kinds of token do not overlap. None is unknown, never free."""

    input_tokens: int | None = 0
    """Prompt tokens that were neither read from the cache nor written to it."""
    cache_read_tokens: int | None = 0
    """Also None if the server never reports them. They are then part of `input_tokens`."""
    cache_creation_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0.0
    """US dollars."""
    calls: int = 0
    """Calls that the provider accepted."""
    failed_calls: int = 0
    """Calls that it refused or never got, which cost nothing."""
    unknown_calls: int = 0
    """Accepted calls that reported no usage."""
    known_tokens: int = 0
    """All tokens of the calls that did report: a lower bound when the counts are None."""
    known_cost: float = 0.0
    """Likewise for `cost`."""
    estimated_tokens: int = 0
    """The most that the unknown calls are taken to add to `known_tokens`. Budgets charge it."""
    estimated_cost: float = 0.0
    """Likewise for `known_cost`."""

    @classmethod
    def unknown(cls, calls: int = 1) -> Usage:
        return cls(
            input_tokens=None,
            cache_read_tokens=None,
            cache_creation_tokens=None,
            output_tokens=None,
            cost=None,
            calls=calls,
            unknown_calls=calls,
        )

    @property
    def prompt_tokens(self) -> int | None:
        uncached = _plus(self.input_tokens, self.cache_creation_tokens)
        return _plus(uncached, self.cache_read_tokens or 0)

    @property
    def total_tokens(self) -> int | None:
        return _plus(self.prompt_tokens, self.output_tokens)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            input_tokens=_plus(self.input_tokens, other.input_tokens),
            cache_read_tokens=_cache_reads(self, other),
            cache_creation_tokens=_plus(self.cache_creation_tokens, other.cache_creation_tokens),
            output_tokens=_plus(self.output_tokens, other.output_tokens),
            cost=_plus(self.cost, other.cost),
            calls=self.calls + other.calls,
            failed_calls=self.failed_calls + other.failed_calls,
            unknown_calls=self.unknown_calls + other.unknown_calls,
            known_tokens=self.known_tokens + other.known_tokens,
            known_cost=self.known_cost + other.known_cost,
            estimated_tokens=self.estimated_tokens + other.estimated_tokens,
            estimated_cost=self.estimated_cost + other.estimated_cost,
        )


def _cache_reads(a: Usage, b: Usage) -> int | None:
    """Many servers leave the count out when it is 0, so one call that has it settles the rest."""
    if a.input_tokens is None or b.input_tokens is None:
        return None
    reads = [each.cache_read_tokens for each in (a, b) if each.prompt_tokens]
    if reads and all(count is None for count in reads):
        return None
    return sum(count or 0 for count in reads)


@frozen(kw_only=True)
class CallFigures:
    """What a comparison needs of one accepted model call. Sizes are bytes of JSON."""

    prompt_tokens: int | None
    cache_read_tokens: int | None
    cache_creation_tokens: int
    output_tokens: int | None
    cost: float | None
    host: str | None
    """The host that served it, if the reply named one."""
    kind: Literal["whole", "broken", "control"]
    """A broken reply was of no use to the agent. A control call tested a miner's change."""
    has_cache_marks: bool
    size: int
    reply_size: int
    follows: int | None
    """The index of the attempt's earlier call that shares the longest prefix with this one."""
    shared_size: int
    """Of that prefix, in whole messages."""
    shared_text_size: int
    """The same, up to about the first byte that differs."""


@frozen
class Failure:
    kind: Literal["agent", "miner", "budget", "infrastructure"]
    phase: Phase
    message: str
    limit: str | None = None
    """For a `budget` failure, the option that stopped it, such as `max_calls`."""
    retryable: bool = field(default=False, kw_only=True)
    retry_after: float | None = field(default=None, kw_only=True)
    """Seconds that the provider asked us to wait."""
    fatal: bool = field(default=False, kw_only=True)
    """No other attempt can do better, so the run stops."""
    by_provider: bool = field(default=False, kw_only=True)
    """The provider refused or failed the last call, and not for its length.

    Several tasks in a row that end so mean that the fault is none of theirs.
    """

    @classmethod
    def of(cls, error: BaseException, phase: Phase) -> Failure:
        """The infrastructure failure that an exception stands for."""
        if isinstance(error, InfrastructureError):
            return cls(
                "infrastructure", phase, str(error), retryable=error.retryable, fatal=error.fatal
            )
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"The disk is full ({error}). Free some space."
            return cls("infrastructure", phase, message, fatal=True)
        if isinstance(error, SomaBenchError):
            return cls("infrastructure", phase, str(error))
        return cls("infrastructure", phase, f"Unexpected {type(error).__name__}: {error}")


@frozen(kw_only=True)
class Compression:
    """What the miner did in one attempt. Sizes are bytes of the messages as JSON."""

    miner: str | None = None
    """None in an arm without one."""
    calls: int = 0
    changed: int = 0
    failed: int = 0
    skipped: int = 0
    """Requests that the miner could not be shown, which went out as they came."""
    bytes_before: int = 0
    bytes_after: int = 0
    seconds: float = 0.0
    prefix_breaks: int = 0
    """Calls whose messages did not continue the last call's, although the agent's did."""


@frozen(kw_only=True)
class Capture:
    status: Literal["captured", "skipped-no-git", "not-captured", "error"] = "not-captured"
    patch_path: str | None = None
    has_changes: bool | None = None
    """None unless a patch was captured."""
    sha256: str | None = None
    error: str | None = None
    details: Mapping[str, Any] = field(factory=dict)


@frozen
class Score:
    """How well a task was done, where that is more than yes or no."""

    value: float = field(converter=float)
    name: str = field(default="score", kw_only=True)
    higher_is_better: bool = field(default=True, kw_only=True)
    no_work: float = field(default=0.0, kw_only=True)
    """What an empty patch, a miner's fault or any other loss without a score counts as."""
    best: float | None = field(default=None, kw_only=True)
    """Full marks, if there are any. `validate` then expects them of the task's solution."""

    @property
    def gain(self) -> float:
        """How much better than no work it is."""
        return self.value - self.no_work if self.higher_is_better else self.no_work - self.value


@frozen(kw_only=True)
class Evaluation:
    """A grader's finding. A fault in grading is `error`, never `resolved=False`."""

    status: Literal[
        "completed", "error", "skipped-empty-patch", "disabled", "unavailable", "not-evaluated"
    ]
    resolved: bool | None = None
    """None unless there is a verdict. A task that is scored, not solved, has none."""
    score: Score | None = None
    doubt: Literal["time", "memory", "network", "crash"] | None = None
    """Why failed tests may be no fault of the patch. A control run then decides."""
    reason: str | None = None
    """Why there is no verdict, or what a reader should know about it."""
    details: Mapping[str, Any] = field(factory=dict)
    """Plain JSON, stored beside `status` in the row's `metadata.patch_evaluation`.

    A list under `warnings` is also added to the row's warnings.
    """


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
    calls: tuple[CallFigures, ...] = field(default=(), repr=False)
    """The calls that `usage` adds up. Rows of the first release have none: see `metering`."""
    summaries: int | None = None
    """How often the agent summarised its own history; None if its backend cannot tell."""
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
    def key(self) -> tuple[str, str, int]:
        return self.benchmark_id, self.arm, self.repetition

    @property
    def images(self) -> dict[str, str | None]:
        """The id of each image that the attempt used, by its name."""
        parts = ("sandbox", "grading_sandbox", "miner_sandbox")
        sandboxes = (self.metadata.get(part) or {} for part in parts)
        return {facts["image"]: facts.get("image_id") for facts in sandboxes if facts.get("image")}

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
        paths = [self.capture.patch_path] if self.capture.has_changes is not False else []
        if self.solved and self.evaluation.details.get("with_left_out"):
            paths.append(self.capture.details["left_out_path"])
        return b"".join(Path(path).read_bytes() for path in paths if path)

    def to_row(self) -> dict[str, Any]:
        from soma_bench._model.row_format import to_row

        return to_row(self)

    @classmethod
    def from_row(cls, row: Mapping[str, Any], run_dir: str | None = None) -> Result:
        """Read a row of any release. Given `run_dir`, its paths are moved under that folder."""
        from soma_bench._model.row_format import from_row

        return from_row(row, run_dir)
