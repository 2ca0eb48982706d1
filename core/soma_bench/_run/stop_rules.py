"""The stop rules that are always on: each is a `Watcher` that halts a run which cannot work."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Protocol

from attrs import evolve

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.stopping import Halt, Watcher
from soma_bench._model.tasks import Attempt, AttemptKey
from soma_bench._run.draft import NOT_EVALUATED
from soma_bench._run.store import Store

_ATTEMPTS_IN_A_ROW = 10
# Tasks and not attempts, since a provider may rightly refuse one task in every arm and repetition.
_TASKS_IN_A_ROW = 3


class FaultWatcher(Watcher, Protocol):
    """One that decides nothing."""

    def observe(self, result: Result) -> Iterator[Halt]:
        """As `Watcher.observe`."""


def fault_watchers(store: Store, not_started: Callable[[], int]) -> list[FaultWatcher]:
    """If several halt a run at once, the first one's reason is given.

    They are shown only this start's results, since the user may have mended an earlier fault.
    """
    return [
        FatalFailure(),
        HopelessArm(),
        ArmWithoutCalls(store.pending, store.survey.samples),
        ProviderOutage(store.task_count, store.survey.refused_among_served, not_started),
        FailuresInARow(not_started),
    ]


class FatalFailure:
    """No other attempt could do better, as with a refused key or a full disk."""

    def observe(self, result: Result) -> Iterator[Halt]:
        """Stop at the first such failure."""
        if result.failure and result.failure.fatal:
            yield Halt(result.failure.message)


class HopelessArm:
    """No other attempt of one arm could do better, as when its miner cannot see the history."""

    def observe(self, result: Result) -> Iterator[Halt]:
        """Stop that arm at its first such failure."""
        if result.failure and result.failure.ends_arm:
            yield Halt(
                f"The arm {result.arm} cannot go on. {result.failure.message}", arm=result.arm
            )


class ArmWithoutCalls:
    """An arm's agent makes no call through the proxy, which nothing could tell before it ran."""

    def __init__(self, pending: Sequence[Attempt], earlier: Mapping[str, Sequence[Result]]) -> None:
        """`earlier` has some of each arm's stored rows that had calls."""
        self._left = Counter(attempt.arm.name for attempt in pending)
        self._with_miner = {attempt.arm.name for attempt in pending if attempt.arm.miner}
        self._arms_that_called = {arm for arm, rows in earlier.items() if rows}
        self._tasks_with_calls: set[str] = set()
        self._failed: dict[str, set[str]] = defaultdict(set)

    def observe(self, result: Result) -> Iterator[Halt]:
        """Stop a miner's arm that is bypassed, and an arm that cannot start where others can."""
        arm, failure = result.arm, result.failure
        self._left[arm] -= 1
        if result.usage.calls or result.usage.failed_calls or result.compression.calls:
            self._arms_that_called.add(arm)
            self._tasks_with_calls.add(result.benchmark_id)
        if arm in self._arms_that_called or not self._left[arm]:
            return
        did_its_work = failure is None or failure.limit == options.TIMEOUT.name
        if did_its_work and arm in self._with_miner:
            reason = (
                f"The arm {arm} cannot go on. Its agent made no model call through the proxy, so "
                "the miner saw none. Have it use OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
            )
            yield Halt(reason, arm=arm)
            return
        if result.set_aside_for == "infrastructure":
            self._failed[arm].add(result.benchmark_id)
        # One failure may belong to its task, as when an image lacks what the agent needs.
        if failure and len(self._failed[arm] & self._tasks_with_calls) >= _TASKS_IN_A_ROW:
            reason = (
                f"The arm {arm} cannot go on. It failed before any model call on {_TASKS_IN_A_ROW} "
                f"tasks on which another arm ran. The last: {failure.message}"
            )
            yield Halt(reason, arm=arm)


class ProviderOutage:
    """Several tasks in a row end on the provider's error, so the fault is none of theirs."""

    def __init__(
        self, task_count: int, refused_before: Set[AttemptKey], not_started: Callable[[], int]
    ) -> None:
        """`refused_before` are attempts that the provider failed once, while it served others."""
        self._tasks_needed = min(_TASKS_IN_A_ROW, task_count)
        self._refused_before = refused_before
        self._not_started = not_started
        self._in_a_row: list[Result] = []

    def observe(self, result: Result) -> Iterator[Halt]:
        """Stop, and take back the verdicts that blamed an agent for the outage."""
        failure = result.failure
        if not (failure and failure.by_provider):
            self._in_a_row = []
            return
        # A second refusal belongs to its task. Otherwise no resume could finish the run.
        if result.set_aside_for or result.key not in self._refused_before:
            self._in_a_row.append(result)
        count, tasks = len(self._in_a_row), {each.benchmark_id for each in self._in_a_row}
        if count < _TASKS_IN_A_ROW or len(tasks) < self._tasks_needed:
            return
        corrected = [_without_verdict(each) for each in self._in_a_row if not each.set_aside_for]
        self._in_a_row = [_without_verdict(each) for each in self._in_a_row]
        if not (self._not_started() or corrected):
            return
        reason = f"{count} attempts in a row ended on the provider's error. {failure.message}"
        yield Halt(reason, corrected=corrected)


class FailuresInARow:
    """The machinery fails again and again, which is no longer bad luck."""

    def __init__(self, not_started: Callable[[], int]) -> None:
        self._not_started = not_started
        self._count = 0

    def observe(self, result: Result) -> Iterator[Halt]:
        """Stop at the tenth."""
        failure = result.failure
        if not (failure and _may_be_outage(failure)):
            self._count = 0
            return
        self._count += 1
        if self._count < _ATTEMPTS_IN_A_ROW or not self._not_started():
            return
        yield Halt(f"{_ATTEMPTS_IN_A_ROW} attempts in a row failed. The last: {failure.message}")


def budget_stop(settings: Settings, cut: int, not_started: int) -> str | None:
    """Why the run is unfinished, if `--max-cost` has left it so.

    The budget is no `StopRule`, since attempts that need only grading go on after it is spent.
    """
    counts = {"were cut short": cut, "were not started": not_started}
    facts = [f"{count} attempt(s) {words}" for words, count in counts.items() if count]
    if not facts:
        return None
    limit = settings[options.MAX_COST]
    return f"--max-cost {limit:g} is spent: {' and '.join(facts)}. Raise it to go on."


def _may_be_outage(failure: Failure) -> bool:
    """A lasting fault in any other phase, such as a missing image, belongs to its task."""
    if failure.kind != "infrastructure" or failure.by_provider or failure.ends_arm:
        return False
    return failure.retryable or failure.phase == "run"


def _without_verdict(result: Result) -> Result:
    assert result.failure
    return evolve(
        result,
        failure=evolve(result.failure, kind="infrastructure"),
        evaluation=NOT_EVALUATED,
    )
