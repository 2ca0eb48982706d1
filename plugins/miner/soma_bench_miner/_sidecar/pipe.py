"""The line-by-line exchange with `child.py`, wherever it runs."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

from attrs import frozen

from soma_bench import InfrastructureError, LineSplitter, Sink, Stop, files
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._sidecar.child import WHERE

GARBLED = "broke the pipe that carries its replies"
CONTAINER_GIB = 2
"""The memory of a child that runs in a container."""

_LONGEST_REPLY = 128 << 20
# The child answers each request once, so a backlog is the miner writing to the pipe itself.
_MOST_UNREAD_REPLIES = 100
_PRINTED_BYTES_KEPT = 2000


@frozen
class Streams:
    """What a place connects its child to."""

    stdin: Iterable[bytes]
    stdout: Sink
    stderr: Sink
    stop: Stop
    """Set when the child must end."""


class Place(Protocol):
    """Somewhere that one child can run."""

    @property
    def script(self) -> str:
        """The miner's file or folder as the child sees it."""

    @property
    def facts(self) -> Mapping[str, Any]:
        """Of its sandbox, if it has one."""

    def run(self, streams: Streams, env: dict[str, str]) -> int | None:
        """Run the child to its end, and return its exit code."""


class Runtime(Protocol):
    """Where one miner's children run: in processes or in containers."""

    @property
    def remedy(self) -> str:
        """What to change if Python does not start there."""

    def place(self) -> AbstractContextManager[Place]:
        """A fresh place, which is removed when the block ends."""


class Pipe:
    """A running child. `close` may come from any thread, and ends a `receive` in progress."""

    def __init__(self, runtime: Runtime, env: dict[str, str], log: Sink) -> None:
        self._log = log
        self._requests = queue.SimpleQueue[bytes | None]()
        self._replies = queue.SimpleQueue[bytes | Exception]()
        self._lines = LineSplitter(self._queue, limit=_LONGEST_REPLY, on_too_long=self._overflow)
        self._printed = b""
        self._stop = Stop()
        self._cleanup = ExitStack()
        place = self._cleanup.enter_context(runtime.place())
        self.script = place.script
        self.facts = place.facts
        self._thread = threading.Thread(target=self._run, args=(place, env), daemon=True)
        self._thread.start()

    @property
    def printed(self) -> str:
        """The end of what the child has printed since the last request."""
        return self._printed.decode(errors="replace").strip()

    def send(self, request: dict[str, Any]) -> None:
        """Queue a request. It never blocks, even if the child has stopped reading."""
        self._printed = b""
        self._requests.put(files.dumps(request) + b"\n")

    def receive(self, timeout: float) -> dict[str, Any]:
        """The next reply. Raises `TimeoutError`, `MinerFault` or `InfrastructureError`."""
        try:
            line = self._next_line(timeout)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(line, Exception):
            raise line
        try:
            reply = files.loads(line)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise MinerFault("crash", GARBLED)
        if "died" in reply:
            raise MinerFault("crash", f"died with {reply['died']}")
        return reply

    def abort(self) -> None:
        """Tell the child to end, without waiting for it."""
        stopped = InfrastructureError("The miner was stopped before it answered.", retryable=False)
        self._replies.put(stopped)
        self._requests.put(None)
        self._stop.set()

    def close(self) -> None:
        """End the child, wait for it and remove its place."""
        self.abort()
        self._thread.join(30)
        self._cleanup.close()

    def _next_line(self, timeout: float) -> bytes | Exception:
        """Shortly before the time is up, the child is told to print the line that it hangs on."""
        try:
            return self._replies.get(timeout=0.9 * timeout)
        except queue.Empty:
            self._requests.put(WHERE)
        return self._replies.get(timeout=0.1 * timeout)

    def _run(self, place: Place, env: dict[str, str]) -> None:
        stdin = iter(self._requests.get, None)
        try:
            code = place.run(Streams(stdin, self._read, self._print, self._stop), env)
            self._replies.put(MinerFault("crash", f"died with exit code {code}"))
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            self._replies.put(error)

    def _read(self, chunk: bytes) -> None:
        if not self._stop.is_set():
            self._lines(chunk)

    def _queue(self, line: bytes) -> None:
        if self._replies.qsize() <= _MOST_UNREAD_REPLIES:
            self._replies.put(line)
        elif not self._stop.is_set():
            self._give_up(f"returned more than the limit of {_MOST_UNREAD_REPLIES} unasked answers")

    def _overflow(self) -> None:
        limit = f"{_LONGEST_REPLY >> 20} MiB"
        self._give_up(f"returned more than the limit of {limit}. It must return less.")

    def _give_up(self, cause: str) -> None:
        self._replies.put(MinerFault("return-type", cause))
        self.abort()

    def _print(self, chunk: bytes) -> None:
        self._printed = (self._printed + chunk)[-_PRINTED_BYTES_KEPT:]
        self._log(chunk)
