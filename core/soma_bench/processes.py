"""Running a program on this machine: its input, its output, its time limit and its end."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Protocol

from soma_bench._model.output import Clipped, Sink
from soma_bench._model.sandbox import Completed, Execution
from soma_bench._model.stop import Stop

__all__ = ["Process", "kill_group", "run", "start", "supervise"]

_PIPE_BYTES = 1 << 20  # the most that a pipe can hold
_LONGEST_WAIT = 3600  # `poll` refuses a very long one


class Process(Protocol):
    """What `supervise` needs of a `subprocess.Popen`. It leads a process group."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None
    returncode: int | None

    def wait(self) -> int:
        """Its exit code, once it has one."""

    def send_signal(self, sig: int) -> None:
        """Signal it, if it is still there."""


def run(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    stdin: bytes = b"",
    stdout: Sink | None = None,
    stderr: Sink | None = None,
    merge_output: bool = False,
    timeout: float | None = None,
    stop: Stop | None = None,
    ask_first: signal.Signals | None = None,
    grace: float = 0.0,
) -> Completed:
    """`start` and `supervise` in one, shaped like `Sandbox.run`. `env` is the whole environment.

    Output with no sink is returned. A program that cannot be started raises `OSError`.
    """
    out, err = Clipped.in_memory(), Clipped.in_memory()
    execution = Execution(
        argv=tuple(argv),
        cwd=str(cwd or "."),
        env=env,
        stdin=(stdin,),
        stdout=stdout or out,
        stderr=None if merge_output else stderr or err,
        timeout=timeout,
        stop=stop,
    )
    ended = supervise(start(execution), execution, ask_first=ask_first, grace=grace)
    return Completed(ended.exit_code, ended.timed_out, out.value(), err.value(), out.dropped)


def start(execution: Execution) -> subprocess.Popen[bytes]:
    """Start it in a process group of its own, with `execution.env` as its whole environment."""
    return subprocess.Popen(
        execution.argv,
        cwd=execution.cwd,
        env=execution.env,
        stdin=subprocess.DEVNULL if execution.stdin == (b"",) else subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if execution.stderr else subprocess.STDOUT,
        start_new_session=True,
    )


def supervise(
    process: Process,
    execution: Execution,
    *,
    ask_first: signal.Signals | None = None,
    grace: float = 0.0,
) -> Completed:
    """Feed the process and hand on its output until it exits, even if a child of it lives on.

    At the timeout or the stop, it is sent `ask_first` if that is given, and its whole group is
    killed when it has exited, or at the latest `grace` seconds later.
    """
    ending = _Ending(process, ask_first, grace)
    if process.stdin:
        threading.Thread(target=_feed, args=(process.stdin, execution.stdin), daemon=True).start()
    streams = [(process.stdout, execution.stdout), (process.stderr, execution.stderr)]
    sinks = {stream.fileno(): sink for stream, sink in streams if stream and sink}
    exited = _readable_at_exit(process)
    with contextlib.ExitStack() as stack:
        stack.callback(ending.finish)
        stack.callback(os.close, exited)
        for stream, _ in streams:
            if stream:
                stack.callback(_discard_rest, stream)
        if execution.stop:
            stack.enter_context(execution.stop.calling(ending.begin))
        try:
            if not _pump(sinks, exited, execution.timeout):
                ending.begin(timed_out=True)
                _pump(sinks, exited, None)
        except BaseException:  # in its own group, it does not get the terminal's Ctrl-C
            kill_group(process.pid)
            raise
    if ending.has_begun:
        return Completed(None, timed_out=ending.timed_out)
    code = process.wait()
    if code < 0:  # a signal, numbered as a shell would
        return Completed(128 - code)
    return Completed(code)


def kill_group(group: int) -> None:
    """Kill a process group, if it is still there."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


class _Ending:
    """Cutting a process short. It never blocks, so a `Stop` may call it."""

    def __init__(self, process: Process, ask_first: signal.Signals | None, grace: float) -> None:
        self.has_begun = False
        self.timed_out = False
        self._process = process
        self._ask_first = ask_first
        self._last_resort = threading.Timer(grace, kill_group, [process.pid])
        self._last_resort.daemon = True
        self._lock = threading.Lock()

    def begin(self, timed_out: bool = False) -> None:
        with self._lock:
            if self.has_begun or self._process.returncode is not None:
                return
            self.has_begun, self.timed_out = True, timed_out
        if self._ask_first:
            self._process.send_signal(self._ask_first)
        if self._last_resort.interval:
            self._last_resort.start()
        else:
            kill_group(self._process.pid)

    def finish(self) -> None:
        """The process has exited. If it was cut short, its children need no more grace."""
        self._last_resort.cancel()
        if self.has_begun:
            kill_group(self._process.pid)


def _readable_at_exit(process: Process) -> int:
    """A descriptor for `_pump` to wait on beside the output."""
    read_end, write_end = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(write_end)

    threading.Thread(target=wait, daemon=True).start()
    return read_end


def _pump(sinks: Mapping[int, Sink], exited: int, timeout: float | None) -> bool:
    """Hand on output until the command exits; False if the time ran out first."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    with selectors.PollSelector() as selector:
        for descriptor in (*sinks, exited):
            os.set_blocking(descriptor, False)
            selector.register(descriptor, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            wait = min(deadline - time.monotonic(), _LONGEST_WAIT)
            ready = [key.fd for key, _ in selector.select(wait)]
            if exited in ready:
                for descriptor, sink in sinks.items():
                    _hand_on(descriptor, sink)
                return True
            for descriptor in ready:
                if not _hand_on(descriptor, sinks[descriptor]):
                    selector.unregister(descriptor)
    return False


def _hand_on(descriptor: int, sink: Sink) -> bool:
    """Give the sink what the pipe holds; False if the pipe is closed."""
    try:
        chunk = os.read(descriptor, _PIPE_BYTES)
    except BlockingIOError:
        return True
    if chunk:
        sink(chunk)
    return bool(chunk)


def _discard_rest(stream: IO[bytes]) -> None:
    """A background child may still write here, and a closed pipe would kill it."""

    def drain() -> None:
        with stream:
            os.set_blocking(stream.fileno(), True)
            while os.read(stream.fileno(), _PIPE_BYTES):
                pass

    with contextlib.suppress(BlockingIOError):
        if not os.read(stream.fileno(), 1):
            stream.close()
            return
    threading.Thread(target=drain, daemon=True).start()


def _feed(pipe: IO[bytes], chunks: Iterable[bytes]) -> None:
    with contextlib.suppress(OSError, ValueError), pipe:  # the command may end without reading
        for chunk in chunks:
            pipe.write(chunk)
            pipe.flush()
