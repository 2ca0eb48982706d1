"""Control runs: a task's own solution, or no change, graded as an attempt would be."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import options
from soma_bench._errors import InfrastructureError
from soma_bench._model.results import Result
from soma_bench._model.tasks import GOLD_ARM, NOOP_ARM, Attempt


@frozen
class Control:
    """A finished control run, with the patch that it graded."""

    result: Result
    patch: bytes = field(repr=False)

    @property
    def clears_the_machine(self) -> bool:
        """Its tests came to their end in good order, so they could have for any patch."""
        evaluation = self.result.evaluation
        return evaluation.status == "completed" and evaluation.doubt is None

    @property
    def subject(self) -> str:
        """What it graded, in words."""
        return "the task's own solution" if self.result.arm == GOLD_ARM.name else "no change"


def overruled(results: Iterable[Result]) -> list[Result]:
    """As losses, the attempts that a control run with no change left without a verdict, on tasks
    that another attempt has solved. The bug itself made the control run break down.
    """
    solved, undecided = set(), []
    for result in results:
        control = result.evaluation.details.get("control") or {}
        if result.solved:
            solved.add(result.benchmark_id)
        elif result.evaluation.status == "error" and control.get("ran") == NOOP_ARM.name:
            undecided.append(result)
    return [_as_loss(result) for result in undecided if result.benchmark_id in solved]


def _as_loss(result: Result) -> Result:
    reason = "The tests broke down, but run to their end for another attempt."
    evaluation = evolve(result.evaluation, status="completed", resolved=False, reason=reason)
    return evolve(result, status="completed", failure=None, evaluation=evaluation)


def control_attempt(attempt: Attempt, network: str | None) -> Attempt:
    """The solution if there is one, since the bug itself may be a hang."""
    flags = {
        **attempt.arm.options,
        options.GRADE_EMPTY.name: True,
        options.GRADE_NETWORK.name: network or "none",
    }
    if attempt.task.has_solution:
        return Attempt.of_solution(attempt.task, evolve(GOLD_ARM, options=flags))
    return Attempt(attempt.task, evolve(NOOP_ARM, options=flags), patch=b"")


class Controls:
    """Each is made once, however many attempts ask for it at the same time."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Control] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], Result]) -> Control:
        """The control for this key, which `make` runs if there is none yet."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                result = make()
                failure = result.failure
                if failure and (failure.retryable or failure.fatal):
                    message = f"The control run failed: {failure.message}"
                    raise InfrastructureError(message, fatal=failure.fatal)
                self._made[key] = Control(result, _patch(result))
            return self._made[key]


def _patch(result: Result) -> bytes:
    if result.capture.status != "captured":
        return b""
    paths = (result.capture.patch_path, result.capture.details.get("left_out_path"))
    return b"".join(Path(path).read_bytes() for path in paths if path)
