"""Handing attempts to workers, trying infrastructure failures again, and recording results."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from attrs import evolve

from soma_bench import options
from soma_bench._errors import InfrastructureError
from soma_bench._model.findings import Failure
from soma_bench._model.protocols import Workers
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt, Environment, Task
from soma_bench._model.work import Context
from soma_bench._run.draft import Draft
from soma_bench._run.progress import Progress
from soma_bench._run.stop_rules import Halt, budget_stop, stop_rules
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
        tasks = list({each.task.benchmark_id: each.task for each in store.pending}.values())
        self._next_task = {a.benchmark_id: b for a, b in itertools.pairwise(tasks)}
        self._left = Counter(place for each in store.pending for place in _images(each.task))
        self._prefetcher = ThreadPoolExecutor(1, "soma-prefetch")
        self._lock = threading.Lock()
        self._stop_rules = stop_rules(context, store)
        self._over_budget = 0
        self._stopped_arms: dict[str, str] = {}
        """Why each was stopped."""

    def run(self) -> None:
        """Returns when every thread has ended, also on Ctrl-C, which it then passes on."""
        count = min(self._context.settings[options.CONCURRENCY], len(self._queue))
        ended = [threading.Event() for _ in range(count)]
        started: list[threading.Event] = []
        try:
            for event in ended:
                threading.Thread(target=self._work, args=(event,), daemon=True).start()
                started.append(event)
            for event in ended:
                event.wait()
        except KeyboardInterrupt:
            self._progress.notify("Stopping. Press Ctrl-C again to leave at once.")
            self._context.stop.set()
            for event in started:
                event.wait()
            raise
        finally:
            self._prefetcher.shutdown(wait=False, cancel_futures=True)
        cut = self._store.cut_by_budget
        self.halted = self.halted or budget_stop(self._context.settings, cut, self._over_budget)
        reasons = filter(None, [self.halted, *self._stopped_arms.values()])
        self.halted = "\n".join(reasons) or None

    def _work(self, ended: threading.Event) -> None:
        try:
            while attempt := self._take():
                if result := self._run_with_retries(attempt):
                    self._record(attempt, result)
        except Exception as error:  # noqa: BLE001 (with no way to record, spend no more)
            self.halted = self.halted or Failure.of(error, "grade").message
        finally:
            ended.set()

    def _take(self) -> Attempt | None:
        with self._lock:
            while self._queue and not self.halted and not self._context.stop.is_set():
                attempt = self._queue.popleft()
                if not self._affordable(attempt):
                    self._over_budget += 1
                    continue
                if following := self._next_task.pop(attempt.task.benchmark_id, None):
                    self._prefetcher.submit(self._workers.prefetch, following)
                return attempt
        return None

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
        if self.halted or attempt.arm.name in self._stopped_arms or not self._affordable(attempt):
            return False
        delay = min(settings[options.RETRY_DELAY] * 2 ** (tries - 1), _LONGEST_DELAY)
        delay = max(delay, failure.retry_after or 0)
        if time.time() + delay >= (settings[options.DEADLINE] or math.inf):
            return False
        self._progress.notify(f"{_name(attempt)}: trying again in {delay:g} s. {failure.message}")
        return not self._context.stop.wait(delay)

    def _record(self, attempt: Attempt, result: Result) -> None:
        result = self._store.complete(result)
        if self._amend:
            result = self._amend(result)
        with self._lock:
            self._store.add(result)
            self._progress.finished(_name(attempt), result)
            for rule in self._stop_rules:
                if halt := rule.observe(result, len(self._queue)):
                    self._obey(halt)
            images = _images(attempt.task)
            self._left.subtract(images.keys())
            unused = [environment for name, environment in images.items() if not self._left[name]]
        if self._context.settings[options.REMOVE_IMAGES]:
            for environment in unused:
                self._workers.discard(environment)

    def _obey(self, halt: Halt) -> None:
        if halt.corrected:
            self._store.take_back(halt.corrected)
        if halt.arm is None:
            self.halted = self.halted or halt.reason
        elif halt.arm not in self._stopped_arms:
            self._stopped_arms[halt.arm] = halt.reason
            dropped = [each for each in self._queue if each.arm.name == halt.arm]
            self._queue = deque(each for each in self._queue if each.arm.name != halt.arm)
            self._left.subtract(place for each in dropped for place in _images(each.task))
            self._progress.notify(f"The arm {halt.arm} stops, with {len(dropped)} attempt(s) left.")


def _images(task: Task) -> dict[object, Environment]:
    """By name, since tasks may share an image, which must then stay until the last of them."""
    used = (task.environment, task.grading.environment)
    return {each.image or each.build: each for each in used if each}


def _name(attempt: Attempt) -> str:
    repetition = f" #{attempt.repetition}" if attempt.repetition > 1 else ""
    return f"{attempt.task.benchmark_id} {attempt.arm.name}{repetition}"
