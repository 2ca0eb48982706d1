"""Telling a run of failures that has one cause from bad luck."""

from __future__ import annotations

from collections.abc import Set

from attrs import evolve

from soma_bench._model.results import Evaluation, Failure, Result
from soma_bench._run.spending import Key

_ATTEMPTS_IN_A_ROW = 10
# Tasks and not attempts, since a provider may rightly refuse one task in every arm and repetition.
_TASKS_IN_A_ROW = 3


class OutageWatch:
    """Is shown each result in turn."""

    def __init__(self, task_count: int, refused_before: Set[Key]) -> None:
        """`refused_before` are attempts that the provider failed once, while it served others."""
        self._tasks_needed = min(_TASKS_IN_A_ROW, task_count)
        self._refused_before = refused_before
        self._failed = 0
        self._by_provider: list[Result] = []

    def observe(self, result: Result) -> str | None:
        """Why the run must stop, if it must."""
        failure = result.failure
        self._failed = self._failed + 1 if failure and _may_be_outage(failure) else 0
        if not (failure and failure.by_provider):
            self._by_provider = []
        elif result.set_aside_for or result.key not in self._refused_before:
            # A second refusal belongs to its task. Otherwise no resume could finish the run.
            self._by_provider.append(result)
        if failure and self._provider_is_at_fault():
            count = len(self._by_provider)
            return f"{count} attempts in a row ended on the provider's error. {failure.message}"
        if failure and self._failed >= _ATTEMPTS_IN_A_ROW:
            return f"{_ATTEMPTS_IN_A_ROW} attempts in a row failed. The last: {failure.message}"
        return None

    def take_wrongly_judged(self) -> list[Result]:
        """The results that blamed an agent for what has turned out to be the provider's fault."""
        if not self._provider_is_at_fault():
            return []
        judged = [result for result in self._by_provider if not result.set_aside_for]
        self._by_provider = [_without_verdict(result) for result in self._by_provider]
        return [_without_verdict(result) for result in judged]

    def _provider_is_at_fault(self) -> bool:
        tasks = {result.benchmark_id for result in self._by_provider}
        return len(self._by_provider) >= _TASKS_IN_A_ROW and len(tasks) >= self._tasks_needed


def _may_be_outage(failure: Failure) -> bool:
    """A lasting fault in any other phase, such as a missing image, belongs to its task."""
    if failure.kind != "infrastructure" or failure.by_provider:
        return False
    return failure.retryable or failure.phase == "run"


def _without_verdict(result: Result) -> Result:
    assert result.failure
    return evolve(
        result,
        failure=evolve(result.failure, kind="infrastructure"),
        evaluation=Evaluation(status="not-evaluated", reason="The attempt failed."),
    )
