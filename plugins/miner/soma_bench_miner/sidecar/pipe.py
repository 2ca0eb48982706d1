"""The line-by-line exchange with `child.py`, wherever it runs."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

from attrs import frozen

from soma_bench import InfrastructureError, Stop, files
from soma_bench_miner.sidecar.faults import MinerFault

Sink = Callable[[bytes], object]

_LONGEST_REPLY = 128 << 20


@frozen
class Streams:
    stdin: Iterable[bytes]
    stdout: Sink
    stderr: Sink
    stop: Stop
    """Set when the child must end."""


class Place(Protocol):
    """Somewhere that one child can run."""

    @property
    def script(self) -> str:
        """The miner's path as the child sees it."""

    @property
    def facts(self) -> Mapping[str, Any]:
        """Of its sandbox, if it has one."""

    def run(self, streams: Streams, env: dict[str, str]) -> int | None:
        """Run the child to its end, and return its exit code."""


class Runtime(Protocol):
    @property
    def remedy(self) -> str:
        """What to change if Python does not start there."""

    def place(self) -> AbstractContextManager[Place]: ...


class NoPython(InfrastructureError):
    """The child did not get as far as reading the miner."""


class Pipe:
    """A running child. `close` may come from any thread, and ends a `receive` in progress."""

    def __init__(self, runtime: Runtime, env: dict[str, str], log: Sink) -> None:
        self._log = log
        self._requests = queue.SimpleQueue[bytes | None]()
        self._replies = queue.SimpleQueue[bytes | Exception]()
        self._partial = bytearray()
        self._last_words = b""
        self._stop = Stop()
        self._cleanup = ExitStack()
        place = self._cleanup.enter_context(runtime.place())
        self.script, self.facts = place.script, place.facts
        self._thread = threading.Thread(target=self._run, args=(place, env), daemon=True)
        self._thread.start()

    @property
    def last_words(self) -> str:
        """The end of what the child has printed since the last request."""
        return self._last_words.decode(errors="replace").strip()

    def send(self, request: dict[str, Any]) -> None:
        self._last_words = b""
        self._requests.put(files.dumps(request) + b"\n")

    def receive(self, timeout: float) -> dict[str, Any]:
        """The next reply. Raises `TimeoutError`, `MinerFault` or `InfrastructureError`."""
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(line, Exception):
            raise line
        try:
            reply = files.loads(line)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise MinerFault("crash", "broke the pipe that carries its replies")
        if "died" in reply:
            raise MinerFault("crash", f"died with {reply['died']}")
        return reply

    def abort(self) -> None:
        """Tell the child to end, without waiting for it."""
        self._replies.put(InfrastructureError("The miner was stopped before it answered.", False))
        self._requests.put(None)
        self._stop.set()

    def close(self) -> None:
        self.abort()
        self._thread.join(30)
        self._cleanup.close()

    def _run(self, place: Place, env: dict[str, str]) -> None:
        stdin = iter(self._requests.get, None)
        try:
            code = place.run(Streams(stdin, self._read, self._print, self._stop), env)
            self._replies.put(MinerFault("crash", f"died with exit code {code}"))
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            self._replies.put(error)

    def _read(self, chunk: bytes) -> None:
        if self._stop.is_set():
            return
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if line := bytes(self._partial) + end:
                self._replies.put(line)
            self._partial.clear()
        self._partial += rest
        if len(self._partial) > _LONGEST_REPLY or self._replies.qsize() > 100:
            self._replies.put(MinerFault("return-type", "returned more than 128 MiB"))
            self.abort()

    def _print(self, chunk: bytes) -> None:
        self._last_words = (self._last_words + chunk)[-2000:]
        self._log(chunk)
