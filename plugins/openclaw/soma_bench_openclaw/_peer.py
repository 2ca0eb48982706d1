"""A Node program in a sandbox, with calls in both directions over its stdio (`js/peer.mjs`)."""

import itertools
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from soma_bench import LineSplitter, Sandbox, SomaBenchError, Stop, log_to
from soma_bench.files import json_lines, loads

Handler = Callable[..., Any]
"""Called on the reading thread, in order. One with slow work to do returns a `Future`."""

_LONGEST_LINE = 512 << 20
_LOG_TAIL = 600


class PeerEnded(Exception):
    """The program has ended. The message holds its exit code and the end of its log."""


class CallFailed(Exception):
    """The handler of a call failed, at either end."""


class Peer:
    """Starts the program, and answers its calls with `handlers` until it ends."""

    def __init__(
        self,
        sandbox: Sandbox,
        argv: Sequence[str],
        log: Path,
        handlers: Mapping[str, Handler] | None = None,
    ) -> None:
        self.ended = Stop()
        self._handlers = handlers or {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._waiting: dict[int, Future[Any]] = {}
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._log_tail = b""
        self._ending: PeerEnded | None = None
        self._kill = Stop()
        threading.Thread(target=self._run, args=(sandbox, argv, log), daemon=True).start()

    def call(self, method: str, /, **params: Any) -> Future[Any]:
        """The answer, or `CallFailed` or `PeerEnded`."""
        answer: Future[Any] = Future()
        with self._lock:
            if self._ending:
                answer.set_exception(self._ending)
                return answer
            number = next(self._ids)
            self._waiting[number] = answer
        self._send(id=number, method=method, params=params)
        return answer

    def notify(self, method: str, /, **params: Any) -> None:
        """A call that wants no answer."""
        self._send(method=method, params=params)

    def close(self) -> None:
        """Kill the program, and wait for its end."""
        self._kill.set()
        self.ended.wait(60)

    def _send(self, **message: Any) -> None:
        if not self._ending:
            self._outbox.put(json_lines([message]))

    def _run(self, sandbox: Sandbox, argv: Sequence[str], log: Path) -> None:
        cause = "it was cut off"
        lines = LineSplitter(self._receive, limit=_LONGEST_LINE, on_too_long=self._kill.set)
        try:
            with log_to(log) as self._log_file:
                done = sandbox.run(
                    argv,
                    stdin=iter(self._outbox.get, None),
                    stdout=lines,
                    stderr=self._log,
                    stop=self._kill,
                )
            cause = f"exit code {done.exit_code}"
        except (SomaBenchError, OSError) as error:
            cause = str(error)
        finally:
            self._end(cause)

    def _end(self, cause: str) -> None:
        """Fail every call that still waits, and all later ones."""
        if tail := self._log_tail.decode(errors="replace").strip():
            cause = f"{cause}: {tail}"
        with self._lock:
            self._ending = PeerEnded(cause)
            waiting, self._waiting = self._waiting, {}
        self._outbox.put(None)
        self.ended.set()
        for answer in waiting.values():
            answer.set_exception(self._ending)

    def _log(self, chunk: bytes) -> None:
        self._log_file(chunk)
        self._log_tail = (self._log_tail + chunk)[-_LOG_TAIL:]

    def _receive(self, line: bytes) -> None:
        """A line is a call, an answer, or something that a child of the program has printed."""
        message = _as_object(line)
        if str(message.get("method")) in self._handlers:
            self._handle(message)
            return
        answer = self._pop_waiting(message.get("id"))
        if answer is None:
            self._log(line + b"\n")
        elif "error" in message:
            answer.set_exception(CallFailed(message["error"]))
        else:
            answer.set_result(message.get("result"))

    def _pop_waiting(self, number: object) -> Future[Any] | None:
        if not isinstance(number, int):
            return None
        with self._lock:
            return self._waiting.pop(number, None)

    def _handle(self, message: Mapping[str, Any]) -> None:
        def reply(done: Future[Any]) -> None:
            if "id" not in message:
                return
            if error := done.exception():
                self._send(id=message["id"], error=str(error))
            else:
                self._send(id=message["id"], result=done.result())

        outcome: Future[Any] = Future()
        try:
            result = self._handlers[message["method"]](**message["params"])
        except CallFailed as error:
            outcome.set_exception(error)
        else:
            if isinstance(result, Future):
                outcome = result
            else:
                outcome.set_result(result)
        outcome.add_done_callback(reply)


def _as_object(line: bytes) -> dict[str, Any]:
    """Empty if the line is not a JSON object."""
    try:
        message = loads(line)
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}


def in_thread(work: Callable[[], Any]) -> Future[Any]:
    """Like a pool's `submit`, without a limit: commands may wait for one another."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:  # noqa: BLE001 (the future's reader decides)
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def wait_for(answer: Future[Any], stop: Stop, timeout: float | None = None) -> bool:
    """Wait for an answer; False if `stop` or the timeout came first."""
    woken = threading.Event()
    answer.add_done_callback(lambda _: woken.set())
    with stop.calling(woken.set):
        woken.wait(timeout)
    return answer.done()
