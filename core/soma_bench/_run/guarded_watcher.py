"""A plugin's watcher, as the runner calls it: in order, and with its answers checked."""

from __future__ import annotations

import json
from collections.abc import Iterator

from attrs import evolve

from soma_bench._errors import SomaBenchError, UsageError
from soma_bench._model.results import Result
from soma_bench._model.stopping import Decision, Halt, Schedule, StopRule, in_random_order
from soma_bench._run.task_order import ResultsInOrder


class GuardedWatcher:
    """Its faults halt the run and cost no result."""

    def __init__(self, rule: StopRule, schedule: Schedule) -> None:
        self.name = rule.name
        self._schedule = schedule
        self._in_order = ResultsInOrder(schedule) if in_random_order(rule) else None
        self._is_broken = False
        try:
            self._watcher = rule.watch(schedule)
        except SomaBenchError:
            raise
        except Exception as error:
            raise UsageError(self._failed(error)) from error

    def observe(self, result: Result) -> Iterator[Halt | Decision]:
        """As `Watcher.observe`."""
        if self._is_broken:
            return
        try:
            for each in self._in_order.add(result) if self._in_order else [result]:
                yield from map(self._checked, self._watcher.observe(each) or ())
        except (Exception, SystemExit) as error:  # noqa: BLE001 (running attempts must be stored)
            self._is_broken = True
            yield Halt(self._failed(error))

    def _checked(self, answer: object) -> Halt | Decision:
        if not isinstance(answer, Halt | Decision) or not isinstance(answer.reason, str):
            raise TypeError(f"its answer {answer!r} is no Halt or Decision with a reason")
        if isinstance(answer, Halt) and answer.arm is None:
            return answer
        if answer.arm not in self._schedule.arms:
            raise ValueError(f"the run has no arm {answer.arm!r}")
        if isinstance(answer, Halt):
            return answer
        if answer.tasks not in range(1, len(self._schedule.order) + 1):
            raise ValueError(f"a decision cannot rest on {answer.tasks!r} tasks of this run")
        # As a resume will read it, and safe from the rule's later changes.
        details = json.loads(json.dumps(dict(answer.details), allow_nan=False))
        return evolve(answer, tasks=int(answer.tasks), details=details)

    def _failed(self, error: BaseException) -> str:
        return f"The stop rule {self.name} failed: {type(error).__name__}: {error}"
