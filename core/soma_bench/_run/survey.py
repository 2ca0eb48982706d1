"""What a folder already holds of a plan, and which of its rows must be run again."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from soma_bench import options
from soma_bench._errors import FolderConflict, UsageError
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt, AttemptKey
from soma_bench._run.checkpoints import is_paid_for
from soma_bench._run.plan import UNKNOWN_USAGE, Plan
from soma_bench._stored.journal import Journal
from soma_bench._stored.record import RunRecord

# Enough to learn which host served an arm that was stored without one.
_SAMPLE_ROWS = 10


class Survey:
    """Reads each row once, and keeps only a few."""

    def __init__(
        self, plan: Plan, output: Journal, record: RunRecord, *, budget_is_spent: bool
    ) -> None:
        self.done: set[AttemptKey] = set()
        self.graded_arms: set[str] = set()
        self.images: dict[str, Any] = {}
        self.cut_by_budget: set[AttemptKey] = set()
        """Rows that stay so, because the budget is still spent."""
        self.superseded_lines: set[int] = set()
        self.replaced: set[AttemptKey] = set()
        """The attempts on those lines."""
        self.starting_over: dict[AttemptKey, Attempt] = {}
        """Superseded attempts whose captured work must not be graded again."""
        self.samples: dict[str, list[Result]] = {}
        """A few of each arm's rows."""
        self.failed: list[Result] = []
        """Those of the superseded rows that were set aside, and that no `--redo` names."""
        self._lines: dict[AttemptKey, int] = {}
        self._plan = plan
        self._budget_is_spent = budget_is_spent
        self._redo = _still_to_redo(plan, record)
        self.failed_at_provider: set[AttemptKey] = set()
        self._provider_has_served = False
        planned = {attempt.key: attempt for attempt in plan.attempts}
        for line, result in stored_results(output):
            self._note(line, result, planned.get(result.key))
            if (
                line in self.superseded_lines
                and result.set_aside_for
                and not self._is_redone(result)
            ):
                self.failed.append(result)
                self._lines[result.key] = line

    @property
    def pending(self) -> list[Attempt]:
        """What the provider failed last time comes last, or it could stop every resume."""
        left = [attempt for attempt in self._plan.attempts if attempt.key not in self.done]
        return sorted(left, key=lambda attempt: attempt.key in self.failed_at_provider)

    @property
    def refused_among_served(self) -> set[AttemptKey]:
        """What the provider failed last time, if it has carried some other attempt to its end."""
        return self.failed_at_provider if self._provider_has_served else set()

    def keep(self, results: Iterable[Result]) -> None:
        """These failed attempts are not run again after all."""
        for result in results:
            self.superseded_lines.discard(self._lines[result.key])
            self.replaced.discard(result.key)
            self.starting_over.pop(result.key, None)
            self.done.add(result.key)

    def _note(self, line: int, result: Result, attempt: Attempt | None) -> None:
        if attempt and self._starts_over(attempt, result):
            self.starting_over[attempt.key] = attempt
            self.superseded_lines.add(line)
            self.replaced.add(result.key)
        elif attempt and self._needs_more_work(attempt, result):
            self.superseded_lines.add(line)
            self.replaced.add(result.key)
            if result.failure and result.failure.by_provider:
                self.failed_at_provider.add(result.key)
        elif attempt or result.set_aside_for != "infrastructure":
            self.done.add(result.key)
            self.images |= result.images
            self._provider_has_served |= bool(result.usage.calls) and result.failure is None
            if attempt and result.set_aside_for == "run_budget":
                self.cut_by_budget.add(result.key)
            if result.evaluation.status == "completed":
                self.graded_arms.add(result.arm)
            sample = self.samples.setdefault(result.arm, [])
            if result.usage.calls and len(sample) < _SAMPLE_ROWS:
                sample.append(result)

    def _starts_over(self, attempt: Attempt, result: Result) -> bool:
        if attempt.patch is not None:
            return False
        if self._is_redone(result):
            if self._budget_is_spent:
                raise UsageError("--max-cost is spent, so nothing can be redone. Raise it.")
            return True
        return result.set_aside_for == "run_budget" and not self._budget_is_spent

    def _is_redone(self, result: Result) -> bool:
        lacks_usage = UNKNOWN_USAGE in self._redo and result.total_usage.unknown_calls > 0
        return lacks_usage or bool(self._redo & {result.benchmark_id, result.instance_id})

    def _needs_more_work(self, attempt: Attempt, result: Result) -> bool:
        if result.set_aside_for == "infrastructure":
            return True
        if attempt.patch is not None:
            return hashlib.sha256(attempt.patch).hexdigest() != result.capture.sha256
        wants_grading = (
            result.evaluation.status == "disabled" and self._plan.settings[options.GRADE]
        )
        return wants_grading and is_paid_for(self._plan.folder, attempt)


def stored_results(output: Journal) -> Iterator[tuple[int, Result]]:
    """Each row with its line's number."""
    for line, row in output.recover():
        try:
            result = Result.from_row(row)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{output.path}:{line}: not a result row: {error}") from error
        if "format_version" not in row:
            raise FolderConflict(
                f"{output.path}:{line} does not say how it was run.",
                remedy="This run cannot add to it: choose another --output-dir.",
            )
        yield line, result


def _still_to_redo(plan: Plan, record: RunRecord) -> set[str]:
    """After a redo that was cut short, the same command must not pay again for what it finished."""
    asked = set(plan.settings[options.REDO])
    if record.halted and record.starts:
        return asked - set(record.starts[-1].redo)
    return asked
