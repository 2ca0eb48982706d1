"""`spend.jsonl`: every model call that a run's folder has paid for, finished attempt or not."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from pathlib import Path

from attrs import asdict

from soma_bench import layout
from soma_bench._model.results import Result
from soma_bench._model.tasks import AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._stored.journal import Journal


class Spending:
    """A call has a line when it begins, and one with `usage` when it ends."""

    def __init__(self, folder: Path, limit: float | None, *, read_only: bool = False) -> None:
        self.settled = Usage()
        self._limit = limit
        self._journal = Journal(folder / layout.SPEND, read_only=read_only)
        self._lock = threading.Lock()
        self._tries: defaultdict[AttemptKey, dict[int, Usage]] = defaultdict(dict)
        self._current: dict[AttemptKey, int] = {}
        self._open: Counter[tuple[AttemptKey, int]] = Counter()
        unbounded = 0
        for _, line in self._journal.recover():
            key = (line["attempt"][0], line["attempt"][1], line["attempt"][2])
            usage = Usage(**line["usage"]) if "usage" in line else None
            self._enter(key, line["try"], usage)
            unbounded += bool(usage and usage.unknown_calls and not usage.estimated_cost)
        # Calls that a kill cut off, or that were made with no limit and no price, have no bound.
        self._unbounded_calls = unbounded + self._open.total()

    @property
    def exhausted(self) -> bool:
        """A call without usage is charged its upper bound, or lacking one, the mean call's cost."""
        if self._limit is None:
            return False
        spent = self.settled
        mean_cost = spent.known_cost / max(1, spent.calls - spent.unknown_calls)
        unknown = spent.estimated_cost + self._unbounded_calls * mean_cost
        return spent.known_cost + unknown >= self._limit

    def total(self) -> Usage:
        """With the calls that never ended as unknown."""
        with self._lock:
            return self.settled + _lost(self._open.total())

    def last_tries(self) -> dict[AttemptKey, Usage]:
        """What each attempt has spent since it was last started. An open call is unknown."""
        with self._lock:
            last = {key: max(tries) for key, tries in self._tries.items()}
            return {key: self._tries[key][n] + _lost(self._open[key, n]) for key, n in last.items()}

    def begin_try(self, key: AttemptKey) -> None:
        """Count the attempt's next calls under a new try."""
        with self._lock:
            self._current[key] = max(self._tries.get(key, ()), default=0) + 1

    def admit(self, key: AttemptKey) -> bool:
        """As `Ledger.admit`."""
        if self.exhausted:
            return False
        self._write(key, None)
        return True

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        """As `Ledger.charge`."""
        self._write(key, usage)

    def before(self, result: Result) -> Usage:
        """What the attempt spent in tries other than the one that gave this result."""
        with self._lock:
            tries = self._tries.get(result.key, {})
            earlier = sorted(tries)
            if result.usage.calls or result.usage.failed_calls or result.service_usage:
                earlier = earlier[:-1]
            return sum((tries[n] + _lost(self._open[result.key, n]) for n in earlier), Usage())

    def _write(self, key: AttemptKey, usage: Usage | None) -> None:
        with self._lock:
            number = self._current[key]
            line: dict[str, object] = {"attempt": key, "try": number}
            if usage:
                self._enter(key, number, usage)  # money that is spent counts if the disk is full
                self._journal.append(line | {"usage": asdict(usage)})
            else:
                self._journal.append(line)  # a call that cannot be noted must not begin
                self._enter(key, number, None)

    def _enter(self, key: AttemptKey, number: int, usage: Usage | None) -> None:
        self._tries[key].setdefault(number, Usage())
        self._open[key, number] += -1 if usage else 1
        if not self._open[key, number]:
            del self._open[key, number]
        if usage:
            self._tries[key][number] += usage
            self.settled += usage


def _lost(calls: int) -> Usage:
    return Usage.unknown(calls) if calls > 0 else Usage()
