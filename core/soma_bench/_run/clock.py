"""An agent's time limit, which stands still while the proxy waits for the provider."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

from soma_bench._model.stop import Stop

_SHORTEST_SLEEP = 0.05


class Clock:
    """`ran_out_after` is None unless the limit or the run's deadline stopped the agent."""

    def __init__(self, limit: float, stop: Stop, deadline: float | None = None) -> None:
        self.ran_out_after: float | None = None
        self.met_deadline = False
        self._limit = limit
        self._deadline = deadline or math.inf
        self._stop = stop

    @contextlib.contextmanager
    def running(self, waited: Callable[[], float]) -> Iterator[None]:
        """Sets `stop` once the block has taken the limit, less the seconds that `waited` gives."""
        started, over = time.monotonic(), threading.Event()

        def used() -> float:
            return time.monotonic() - started - waited()

        def watch() -> None:
            while (left := min(self._limit - used(), self._deadline - time.time())) > 0:
                if over.wait(min(max(left, _SHORTEST_SLEEP), threading.TIMEOUT_MAX)):
                    return
            if not self._stop.is_set():
                self.ran_out_after = used()
                self.met_deadline = self.ran_out_after < self._limit
                self._stop.set()

        threading.Thread(target=watch, name="soma-clock", daemon=True).start()
        try:
            yield
        finally:
            over.set()
