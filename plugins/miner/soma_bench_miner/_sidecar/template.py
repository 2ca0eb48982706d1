"""Starting a miner's children as forks of one Python, which takes a fraction of the time.

A replay starts a child for each miner and conversation. The forks share nothing of the miner's,
and each is confined to its own folder, but they have one seed for `hash`. So runs do not use this.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from attrs import define

from soma_bench import Execution
from soma_bench_miner._sidecar.confinement import confined, ruleset_for
from soma_bench_miner._sidecar.readable import Readable

PROGRAM = Path(__file__).with_name("child_template.py")

_SECONDS_TO_END = 5


@define
class Fork:
    """A child of the template, as a `processes.Process`."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None
    _exit_code: Callable[[], int]
    returncode: int | None = None

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = self._exit_code()
        return self.returncode

    def send_signal(self, sig: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, sig)


class Template:
    """Serves one miner, whose children differ only in their folders, which are all in `parent`."""

    def __init__(self, readable: Readable | None, parent: Path) -> None:
        self._readable = readable
        self._parent = parent
        self._process: subprocess.Popen[bytes] | None = None
        self._control, self._its_end = socket.socketpair()
        self._replies = self._control.makefile("rb")
        self._is_taken = threading.Lock()

    def fork(self, execution: Execution) -> Fork | None:
        """Start `child.py` as `execution` says. None if the template has a child, or has died."""
        if not self._is_taken.acquire(blocking=False):
            return None
        if self._process is None:
            self._process = self._start(execution)
        with ExitStack() as handed_over, ExitStack() as on_failure:
            stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            theirs = [stdin[0], stdout[1], stderr[1]]
            for each in theirs:
                handed_over.callback(os.close, each)
            ours: list[IO[bytes]] = [
                os.fdopen(stdin[1], "wb"),
                os.fdopen(stdout[0], "rb"),
                os.fdopen(stderr[0], "rb"),
            ]
            for stream in ours:
                on_failure.enter_context(stream)
            if self._readable:
                ruleset = ruleset_for(self._readable, Path(execution.cwd))
                theirs.append(handed_over.enter_context(ruleset))
            pid = self._ask_for_child(execution, theirs)
            if pid is None:
                return None
            on_failure.pop_all()
        return Fork(pid, ours[0], ours[1], ours[2], self._exit_code)

    def close(self) -> None:
        """End the template, and wait until it is gone."""
        with suppress(OSError):  # it may have died
            self._control.shutdown(socket.SHUT_WR)
        if self._process:
            try:
                self._process.communicate(timeout=_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.communicate()
        for each in (self._replies, self._control, self._its_end):
            each.close()

    def _start(self, execution: Execution) -> subprocess.Popen[bytes]:
        python, child, _ = execution.argv

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                (python, PROGRAM, child),
                cwd=self._parent,
                env=execution.env,
                stdin=self._its_end.fileno(),
                # Python sets its streams up by their kind, and a fork's will be pipes.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

        with self._its_end:
            return confined(start, self._readable, self._parent) if self._readable else start()

    def _ask_for_child(self, execution: Execution, descriptors: Sequence[int]) -> int | None:
        request = {"script": execution.argv[-1], "folder": execution.cwd, "env": execution.env}
        with suppress(ConnectionError):
            socket.send_fds(self._control, [b"\0"], descriptors)
            self._control.sendall(json.dumps(request).encode() + b"\n")
        return self._number()

    def _exit_code(self) -> int:
        code = self._number()
        if code is None:  # the template was killed, and is never asked again
            return -signal.SIGKILL
        self._is_taken.release()
        return code

    def _number(self) -> int | None:
        try:
            return int(self._replies.readline())
        except (ValueError, ConnectionError):
            return None
