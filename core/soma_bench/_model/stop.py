"""Telling work in other threads to end."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stop:
    """An event that can also call back, so that waiting on it and on I/O needs no polling."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        """Set it for good, and call every callback in this thread."""
        with self._lock:
            self._event.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def is_set(self) -> bool:
        """Whether it has been set."""
        return self._event.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until it is set; False if the time ran out first."""
        return self._event.wait(timeout)

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call `callback` once if this is set before or during the block. It must not block."""
        with self._lock:
            already = self._event.is_set()
            if not already:
                self._callbacks.append(callback)
        if already:
            callback()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks = [each for each in self._callbacks if each is not callback]
