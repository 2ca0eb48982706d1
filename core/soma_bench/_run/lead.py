"""Keeping a run near its slowest attempt, while a stop rule counts the tasks in order."""

from __future__ import annotations

from soma_bench._model.tasks import AttemptKey

_SHORTEST_LEAD = 48
_LEAD_FOR_EACH_WORKER = 3


class Lead:
    """How many attempts have started since the oldest one that is still running.

    The rule sees nothing past that one, so the others could spend everything on a settled question.
    The limit grows with the run: a long run seldom waits, and at worst pays double for its answer.
    """

    def __init__(self, concurrency: int, done: int) -> None:
        """`done` are the attempts of earlier starts."""
        self._least = max(_SHORTEST_LEAD, _LEAD_FOR_EACH_WORKER * concurrency)
        self._started = done
        self._running: dict[AttemptKey, int] = {}
        """How many had started before each."""

    def begin(self, key: AttemptKey) -> None:
        """The attempt has started."""
        self._running[key] = self._started
        self._started += 1

    def end(self, key: AttemptKey) -> None:
        """It has its result."""
        del self._running[key]

    @property
    def is_at_its_limit(self) -> bool:
        """Never while nothing is running."""
        before = min(self._running.values(), default=self._started)
        return self._started - before >= max(self._least, before)
