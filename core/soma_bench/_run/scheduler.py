"""Handing attempts to workers, trying infrastructure failures again, and recording results."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

from attrs import evolve

from soma_bench import options
from soma_bench._errors import InfrastructureError
from soma_bench._model.capabilities import ExpectsAttempts
from soma_bench._model.findings import Failure
from soma_bench._model.protocols import Workers
from soma_bench._model.results import Result
from soma_bench._model.stopping import Halt
from soma_bench._model.tasks import Attempt, AttemptKey, Environment, Task
from soma_bench._model.work import Context
from soma_bench._run.decision_text import on_decision
from soma_bench._run.draft import Draft
from soma_bench._run.image_use import ImageUse
from soma_bench._run.lead import Lead
from soma_bench._run.progress import Progress
from soma_bench._run.stop_rules import budget_stop, fault_watchers
from soma_bench._run.store import Store

_LONGEST_DELAY = 300.0


class Scheduler:
    """Runs the pending attempts in threads. `halted` says why it stopped early, if it did."""

    def __init__(
        self,
        context: Context,
        workers: Workers,
        store: Store,
        progress: Progress,
        amend: Callable[[Result], Result] | None,
    ) -> None:
        self.halted: str | None = None
        self._context = context
        self._workers = workers
        self._store = store
        self._progress = progress
        self._amend = amend
        self._queue = deque(store.pending)
        self._unanswered = {attempt.key for attempt in store.pending}
        """Those that have no result yet, or one that is set aside."""
        self._images = ImageUse(store.pending)
        self._prefetched: set[str] = set()
        self._prefetcher = ThreadPoolExecutor(1, "soma-prefetch")
        self._lock = threading.Condition()
        self._lead = Lead(context.settings[options.CONCURRENCY], progress.done)
        self._has_waited = False
        self._watchers = fault_watchers(store, lambda: len(self._queue))
        self._over_budget: set[AttemptKey] = set()
        self._stopped_arms: dict[str, str] = {}
        """Why each was stopped."""

    def run(self) -> None:
        """Returns when every thread has ended, also on Ctrl-C, which it then passes on."""
        for halt in self._store.early_halts:
            self._obey(halt)
        count = min(self._context.settings[options.CONCURRENCY], len(self._queue))
        ended = [threading.Event() for _ in range(count)]
        started: list[threading.Event] = []
        try:
            for event in ended:
                threading.Thread(target=self._work, args=(event,), daemon=True).start()
                started.append(event)
            _wait_for_all(ended)
        except KeyboardInterrupt:
            self._progress.notify("Stopping. Press Ctrl-C again to leave at once.")
            self._context.stop.set()
            _wait_for_all(started)
            raise
        finally:
            self._prefetcher.shutdown(wait=False, cancel_futures=True)
        self.halted = self._why_unfinished()

    def _work(self, ended: threading.Event) -> None:
        try:
            while attempt := self._take():
                if result := self._run_with_retries(attempt):
                    self._record(attempt, result)
        except Exception as error:  # noqa: BLE001 (with no way to record, spend no more)
            self.halted = self.halted or Failure.of(error, "grade").message
        finally:
            with self._lock:
                self._lock.notify_all()  # after a fault or Ctrl-C, none must wait for this one
            ended.set()

    def _take(self) -> Attempt | None:
        with self._lock:
            while self._queue and not self.halted and not self._context.stop.is_set():
                if self._store.decider.counts_in_order and self._lead.is_at_its_limit:
                    self._wait_for_a_result()
                    continue
                attempt = self._queue.popleft()
                if not self._affordable(attempt):
                    self._over_budget.add(attempt.key)
                    self._progress.dropped([attempt])
                    continue
                self._progress.began(attempt)
                self._lead.begin(attempt.key)
                self._images.fetched(attempt.task)
                self._prefetch_after(attempt)
                self._announce(attempt)
                return attempt
        return None

    def _wait_for_a_result(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            self._progress.notify(
                "Waiting for a slow attempt, since the stop rule counts tasks in order and may "
                "spare the next ones."
            )
        self._lock.wait()

    def _announce(self, attempt: Attempt) -> None:
        """Only one that waits is announced, so that few sandboxes are ever started in vain."""
        if isinstance(self._workers, ExpectsAttempts):
            self._workers.expect(attempt)
            if self._queue and self._affordable(self._queue[0]):
                self._workers.expect(self._queue[0])

    def _prefetch_after(self, attempt: Attempt) -> None:
        current = attempt.task.benchmark_id
        task = next((each.task for each in self._queue if each.task.benchmark_id != current), None)
        if task and task.benchmark_id not in self._prefetched:
            self._prefetched.add(task.benchmark_id)
            self._prefetcher.submit(self._prefetch, task)

    def _prefetch(self, task: Task) -> None:
        """A decision may spare the task meanwhile. An image can go only once it has come."""
        self._workers.prefetch(task)
        with self._lock:
            self._images.fetched(task)
            unused = self._images.take_unused()
        if not self._context.stop.is_set():
            self._discard(unused)

    def _affordable(self, attempt: Attempt) -> bool:
        return not self._store.spending.exhausted or self._store.is_paid_for(attempt)

    def _run_with_retries(self, attempt: Attempt) -> Result | None:
        """None if the run was interrupted."""
        tries = 1
        while result := self._run_once(attempt):
            if not self._wait_for_another_try(attempt, result.failure, tries):
                return evolve(result, metadata={**result.metadata, "tries": tries})
            tries += 1
        return None

    def _run_once(self, attempt: Attempt) -> Result | None:
        self._store.spending.begin_try(attempt.key)
        try:
            return self._workers.run(attempt)
        except InfrastructureError as error:
            if self._context.stop.is_set():
                return None
            draft = Draft(attempt, self._context)
            draft.set(failure=Failure.of(error, "run"))
            return draft.finished()

    def _wait_for_another_try(self, attempt: Attempt, failure: Failure | None, tries: int) -> bool:
        """False if there will be none."""
        settings = self._context.settings
        if failure is None or not failure.retryable or tries > settings[options.RETRIES]:
            return False
        if not self._is_worth_a_try(attempt):
            return False
        delay = min(settings[options.RETRY_DELAY] * 2 ** (tries - 1), _LONGEST_DELAY)
        delay = max(delay, failure.retry_after or 0)
        if time.time() + delay >= (settings[options.DEADLINE] or math.inf):
            return False
        self._progress.notify(f"{_name(attempt)}: trying again in {delay:g} s. {failure.message}")
        return not self._context.stop.wait(delay) and self._store.is_needed(attempt.key)

    def _is_worth_a_try(self, attempt: Attempt) -> bool:
        if self.halted or attempt.arm.name in self._stopped_arms:
            return False
        return self._store.is_needed(attempt.key) and self._affordable(attempt)

    def _record(self, attempt: Attempt, result: Result) -> None:
        result = self._store.complete(result)
        if self._amend:
            result = self._amend(result)
        with self._lock:
            self._store.add(result)
            self._progress.finished(_name(attempt), result)
            self._images.release([attempt])
            if not result.set_aside_for:
                self._unanswered.discard(attempt.key)
            decided_before = self._store.decider.decisions
            halts = [halt for watcher in self._watchers for halt in watcher.observe(result)]
            for halt in [*halts, *self._store.decide(result)]:
                self._obey(halt)
            self._spare(decided_before)
            self._lead.end(attempt.key)
            self._lock.notify_all()
            unused = self._images.take_unused()
        self._discard(unused)

    def _obey(self, halt: Halt) -> None:
        if halt.corrected:
            self._store.take_back(halt.corrected)
            self._progress.recount()
            self._unanswered.update(result.key for result in halt.corrected)
        if halt.arm is None:
            self.halted = self.halted or halt.reason
        elif halt.arm not in self._stopped_arms:
            self._stopped_arms[halt.arm] = halt.reason
            self._store.decider.leave_out(halt.arm)
            count = self._drop(lambda each: each.arm.name == halt.arm)
            self._progress.notify(f"The arm {halt.arm} stops, with {count} attempt(s) left.")
            self._drop(lambda each: not self._store.is_needed(each.key))

    def _spare(self, decided_before: Collection[str]) -> None:
        for arm, decision in self._store.decider.decisions.items():
            if arm not in decided_before:
                self._progress.notify(on_decision(decision))
                self._drop(lambda each: not self._store.is_needed(each.key))

    def _drop(self, is_dropped: Callable[[Attempt], bool]) -> int:
        """Take attempts out of the queue, and say how many."""
        dropped = [each for each in self._queue if is_dropped(each)]
        self._queue = deque(each for each in self._queue if not is_dropped(each))
        self._images.release(dropped)
        self._progress.dropped(dropped)
        return len(dropped)

    def _discard(self, unused: Iterable[Environment]) -> None:
        if self._context.settings[options.REMOVE_IMAGES]:
            for environment in unused:
                self._workers.discard(environment)

    def _why_unfinished(self) -> str | None:
        """What befell only attempts that a decision has spared leaves nothing unfinished."""
        store = self._store
        gaps = {key for key in self._unanswered if store.is_needed(key)}
        if store.decider.decisions and not gaps and not store.cut_by_budget:
            return None
        not_started = len(gaps & self._over_budget)
        whole = self.halted or budget_stop(self._context.settings, store.cut_by_budget, not_started)
        settled = store.decider.decisions.keys() - {arm for _, arm, _ in gaps}
        of_arms = [reason for arm, reason in self._stopped_arms.items() if arm not in settled]
        return "\n".join(filter(None, [whole, *of_arms])) or None


def _name(attempt: Attempt) -> str:
    repetition = f" #{attempt.repetition}" if attempt.repetition > 1 else ""
    return f"{attempt.task.benchmark_id} {attempt.arm.name}{repetition}"


def _wait_for_all(events: Iterable[threading.Event]) -> None:
    """Wakes up often, since Python acts on a signal that another thread got only in this one."""
    for event in events:
        while not event.wait(0.2):
            pass
