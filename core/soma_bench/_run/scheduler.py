"""Handing attempts to workers, trying infrastructure failures again, and recording results."""

from __future__ import annotations

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from attrs import evolve

from soma_bench import options
from soma_bench._model.errors import InfrastructureError
from soma_bench._model.protocols import Workers
from soma_bench._model.results import Failure, Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, Environment, Task
from soma_bench._model.work import Context
from soma_bench._run.attempt import blank_result
from soma_bench._run.outages import OutageWatch
from soma_bench._run.progress import Progress
from soma_bench._run.store import Store

_LONGEST_DELAY = 300.0


class Scheduler:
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
        self._outages = OutageWatch(store.task_count, store.refused_among_served)
        self._over_budget = 0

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

    def _work(self, ended: threading.Event) -> None:
        try:
            while attempt := self._take():
                if result := self._settle(attempt):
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

    def _settle(self, attempt: Attempt) -> Result | None:
        """The attempt's result after any retries; None if the run was interrupted."""
        settings, stop = self._context.settings, self._context.stop
        retries, delay = settings[options.RETRIES], settings[options.RETRY_DELAY]
        for tries in range(1, retries + 2):
            self._store.spending.begin_try(attempt.key)
            try:
                result = self._workers.run(attempt)
            except InfrastructureError as error:
                if stop.is_set():
                    return None
                blank = blank_result(attempt, self._context)
                result = evolve(blank, status="runtime-error", failure=Failure.of(error, "run"))
            failure = result.failure
            worth_it = failure and failure.retryable and self._affordable(attempt)
            if not (failure and worth_it) or tries > retries or self.halted:
                break
            wait = max(min(delay * 2 ** (tries - 1), _LONGEST_DELAY), failure.retry_after or 0)
            self._progress.notify(
                f"{_name(attempt)}: trying again in {wait:g} s. {failure.message}"
            )
            if stop.wait(wait):
                break
        return evolve(result, metadata={**result.metadata, "tries": tries})

    def _record(self, attempt: Attempt, result: Result) -> None:
        failure = result.failure
        if failure and failure.fatal:
            self.halted = self.halted or failure.message
        result = self._store.complete(result)
        result = self._amend(result) if self._amend else result
        with self._lock:
            self._store.add(result)
            self._progress.finished(_name(attempt), result)
            outage = self._outages.observe(result)
            if corrected := self._outages.take_wrongly_judged():
                self._store.take_back(corrected)
            if outage and (self._queue or corrected):
                self.halted = self.halted or outage
            images = _images(attempt.task)
            self._left.subtract(images.keys())
            unused = [environment for name, environment in images.items() if not self._left[name]]
        for environment in unused if self._context.settings[options.REMOVE_IMAGES] else ():
            self._workers.discard(environment)


def budget_stop(settings: Settings, cut: int, not_started: int) -> str | None:
    """Why the run is unfinished, if `--max-cost` has left it so."""
    counts = {"were cut short": cut, "were not started": not_started}
    facts = [f"{count} attempt(s) {words}" for words, count in counts.items() if count]
    if not facts:
        return None
    limit = settings[options.MAX_COST]
    return f"--max-cost {limit:g} is spent: {' and '.join(facts)}. Raise it to go on."


def _images(task: Task) -> dict[object, Environment]:
    """By name, since tasks may share an image, which must then stay until the last of them."""
    used = (task.environment, task.grading.environment)
    return {each.image or each.build: each for each in used if each}


def _name(attempt: Attempt) -> str:
    repetition = f" #{attempt.repetition}" if attempt.repetition > 1 else ""
    return f"{attempt.task.benchmark_id} {attempt.arm.name}{repetition}"
