"""What each phase of an attempt found. A `Result` is made of these."""

from __future__ import annotations

import errno
import math
from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

from soma_bench._errors import InfrastructureError, SomaBenchError

Phase = Literal["prepare", "run", "capture", "grade"]


@frozen
class Failure:
    """Why an attempt did not end well, and whose fault that is."""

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
    ends_arm: bool = field(default=False, kw_only=True)
    """No other attempt of its arm can do better, so that arm stops while the others go on."""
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
    """Requests with no list of messages to show the miner, which went out as they came."""
    bytes_before: int = 0
    bytes_after: int = 0
    seconds: float = 0.0
    prefix_breaks: int = 0
    """Calls whose messages did not continue the last call's, although the agent's did."""


@frozen(kw_only=True)
class Forwarding:
    """What a compressor that forwards the agent's calls did, beyond its `Compression`.

    The sizes there include the tools and the system prompt, since it may change them too.
    """

    changed: Mapping[str, int] = field(factory=dict)
    """How many requests it changed in `messages`, `system prompt`, `API`, `tools` or any field."""
    cached: int = 0
    """Answers that repeated a reply which the attempt had already paid for."""
    unmetered: int = 0
    """Answers that never came through the meter. The attempt's usage is then unknown."""
    own_calls: int = 0
    """Requests to the agent's model that it made beside the agent's. They are in the usage."""
    own_cost: float | None = 0.0
    """Their part of the cost."""
    refused: Mapping[str, int] = field(factory=dict)
    """Its requests that the meter did not take, by their cause."""
    unserved: Mapping[str, int] = field(factory=dict)
    """The agent's requests for a count or a list of models that it failed, and the meter took."""
    start_seconds: float = 0.0
    """Part of the phase `run`, but not of the agent's time."""


@frozen(kw_only=True)
class Capture:
    """The patch that was taken from the sandbox, or why there is none."""

    status: Literal["captured", "skipped-no-git", "not-captured", "error"] = "not-captured"
    patch_path: str | None = None
    has_changes: bool | None = None
    """None unless a patch was captured."""
    sha256: str | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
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

    def __attrs_post_init__(self) -> None:
        # JSON has no such numbers, so the row could not be read back.
        if not all(map(math.isfinite, (self.value, self.no_work, self.best or 0))):
            raise ValueError(f"A score must be made of finite numbers, unlike {self!r}.")

    @property
    def gain(self) -> float:
        """How much better than no work it is."""
        return self.value - self.no_work if self.higher_is_better else self.no_work - self.value


@frozen(kw_only=True)
class TestGroup:
    """How one group of a task's tests did."""

    __test__ = False  # or pytest would collect it from a module that imports it

    passed: int
    total: int
    failed: tuple[str, ...]
    """The names of those that failed, if the grader gives them."""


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
    warnings: tuple[str, ...] = ()
    """Added to the row's warnings."""
    details: Mapping[str, Any] = field(factory=dict)
    """Plain JSON, stored beside `status` in the row's `metadata.patch_evaluation`."""

    @property
    def tests(self) -> dict[str, TestGroup]:
        """The groups of tests that `details["summary"]` counts, by their names."""
        summary = self.details.get("summary")
        if not isinstance(summary, Mapping):
            return {}
        return {
            name: TestGroup(
                passed=group.get("success") or 0,
                total=group["total"] or 0,
                failed=tuple(group.get("failed_tests") or ()),
            )
            for name, group in summary.items()
            if isinstance(group, Mapping) and "total" in group
        }
