"""Starting miners' children as forks of one Python, which takes a fraction of the time.

A replay starts a child for each miner and conversation. The forks share nothing of a miner's, and
each is confined like any other child, but they have one seed for `hash`. So runs do not use this.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from attrs import define

from soma_bench import Execution
from soma_bench_miner._sidecar.confinement import ruleset_for, without_network
from soma_bench_miner._sidecar.readable import Readable

PROGRAM = Path(__file__).with_name("child_template.py")

_NAMING_THE_FOLDER = ("HOME", "TMPDIR")
_SECONDS_TO_END = 5
_OPEN: dict[str, Template] = {}


@contextmanager
def shared_template(run_id: str) -> Iterator[Template]:
    """One for all miners of a replay. It lasts as long as the first of them is open."""
    if run_id in _OPEN:
        yield _OPEN[run_id]
        return
    _OPEN[run_id] = Template()
    try:
        yield _OPEN[run_id]
    finally:
        _OPEN.pop(run_id).close()


def _own_cores() -> list[int]:
    """A child of our own would inherit them. Only Linux tells."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


@define
class Fork:
    """A child of the template, as a `processes.Process`."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None
    _lifeline: IO[bytes]
    _template: Template
    returncode: int | None = None

    def wait(self) -> int:
        if self.returncode is None:
            with self._lifeline:
                self._lifeline.read()
            code = self._template.ask({"ended": self.pid})
            self.returncode = -signal.SIGKILL if code is None else code
        return self.returncode

    def send_signal(self, sig: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, sig)


class Template:
    """Is started as its first child would have been, and serves all that would be started alike."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._serves: object = None
        self._control, self._its_end = socket.socketpair()
        self._replies = self._control.makefile("rb")
        self._lock = threading.Lock()

    def fork(self, execution: Execution, readable: Readable | None) -> Fork | None:
        """Start `child.py` as `execution` says. None if it needs a Python of its own."""
        if not self._can_serve(execution, is_confined=readable is not None):
            return None
        with ExitStack() as handed_over, ExitStack() as on_failure:
            ours: list[IO[bytes]] = []
            theirs = []
            for mode in ("wb", "rb", "rb", "rb"):  # stdin, stdout, stderr and the lifeline
                reading, writing = os.pipe()
                our_end, their_end = (reading, writing) if mode == "rb" else (writing, reading)
                ours.append(on_failure.enter_context(os.fdopen(our_end, mode)))
                theirs.append(their_end)
                handed_over.callback(os.close, their_end)
            if readable:
                theirs.append(handed_over.enter_context(ruleset_for(readable, Path(execution.cwd))))
            request = {"script": execution.argv[-1], "folder": execution.cwd, "env": execution.env}
            pid = self.ask({**request, "cores": _own_cores()}, theirs)
            if pid is None:
                return None
            on_failure.pop_all()
        stdin, stdout, stderr, lifeline = ours
        return Fork(pid, stdin, stdout, stderr, lifeline, self)

    def ask(self, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> int | None:
        """The template's answer, or None if it has ended."""
        with self._lock:
            try:
                socket.send_fds(self._control, [b"\0"], descriptors)
                self._control.sendall(json.dumps(request).encode() + b"\n")
                return int(self._replies.readline())
            except (OSError, ValueError):
                return None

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

    def _can_serve(self, execution: Execution, *, is_confined: bool) -> bool:
        """Python and its libraries read some variables only at their start."""
        env = {name: text for name, text in execution.env.items() if name not in _NAMING_THE_FOLDER}
        python, child, _ = execution.argv

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                (python, PROGRAM, child),
                cwd="/",
                env=execution.env,
                stdin=self._its_end.fileno(),
                # Python sets its streams up by their kind, and a fork's will be pipes.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

        with self._lock:
            if self._process is None:
                self._process = without_network(start) if is_confined else start()
                self._its_end.close()
                self._serves = (python, env, is_confined)
        return self._serves == (python, env, is_confined)
