"""Running commands in a ROCK sandbox: bytes in and out, the true exit code, any duration."""

from __future__ import annotations

import base64
import itertools
import re
import shlex
import threading
import time
from collections.abc import Iterable, Iterator

from soma_bench import Completed, Execution, Sink
from soma_bench_rock._remote import Remote

_PART_BYTES = 8 << 20
# JSON can hold these, and UTF-8 cannot. The surrogates in between stand for a file name's bytes.
_HALF_A_PAIR = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")


class Commands:
    """Gives each command of one sandbox a numbered folder, in which `helper.sh` runs it."""

    def __init__(self, remote: Remote, folder: str) -> None:
        self._remote = remote
        self._folder = folder
        self._numbers = itertools.count()
        self._finished: list[str] = []
        """Folders that the next command's start removes, which spares a request."""
        self._lock = threading.Lock()

    def execute(self, execution: Execution) -> Completed:
        """Run a command as `Sandbox.execute` describes."""
        if any("\0" in word for word in (*execution.argv, *execution.env.values())):
            sink = execution.stderr or execution.stdout
            sink(b"A command cannot hold a NUL character.\n")
            return Completed(126)
        if execution.stop and execution.stop.is_set():
            return Completed(None)
        with self._lock:
            folder = f"{self._folder}/{next(self._numbers)}"
            finished, self._finished = self._finished, []
        command = _Command(self._remote, folder, execution)
        reply = command.start(finished)
        try:
            return command.follow(reply)
        finally:
            with self._lock:
                self._finished.append(folder)


class _Command:
    """One command, from its start to its end."""

    def __init__(self, remote: Remote, folder: str, execution: Execution) -> None:
        self._remote = remote
        self._folder = folder
        self._execution = execution
        self._stdout = _Output(execution.stdout)
        self._stderr = _Output(execution.stderr or execution.stdout)
        self._deadline = float("inf")
        self._is_over = threading.Event()
        self._errors: list[Exception] = []
        """Of its input or its sinks. The first is raised once the command has been killed."""

    def start(self, folders_to_remove: list[str]) -> str:
        """Returns the first reply for `follow`. Input that is small and at hand goes along."""
        remote, folder = self._remote, self._folder
        script = remote.data_for(f"{folder}/script", _script(self._execution, folder))
        stdin = self._execution.stdin
        is_whole = isinstance(stdin, tuple) and sum(map(len, stdin)) <= _PART_BYTES
        data = whole_flag = ""
        if is_whole:
            data = remote.data_for(f"{folder}/in0", b"".join(stdin))
            whole_flag = "1"
        if self._execution.timeout is not None:
            self._deadline = time.monotonic() + self._execution.timeout
        reply = remote.helper("start", folder, script, data, whole_flag, *folders_to_remove)
        if not is_whole:
            threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()
        return reply

    def follow(self, reply: str) -> Completed:
        """Hand on its output until it ends. Kill it at its timeout or its stop."""
        stop = self._execution.stop
        try:
            while True:
                code = self._take(reply)
                if code is not None and self._stdout.is_complete and self._stderr.is_complete:
                    return Completed(code)
                timed_out = code is None and time.monotonic() > self._deadline
                if timed_out or (stop and stop.is_set()):
                    self._remote.helper("abort", self._folder)
                    self._take(self._poll())  # what it printed last
                    return Completed(None, timed_out=timed_out)
                reply = self._poll()
        finally:
            self._is_over.set()

    def _poll(self) -> str:
        return self._remote.helper("poll", self._folder, self._stdout.offset, self._stderr.offset)

    def _take(self, reply: str) -> int | None:
        """Hand on the output in a reply of `poll`. Returns the exit code, once there is one."""
        end, stdout, stderr = reply.split("\n")[:3]
        code = None
        if end:
            code, self._stdout.size, self._stderr.size = map(int, end.split())
        try:
            self._stdout.take(stdout)
            self._stderr.take(stderr)
        except Exception as error:  # noqa: BLE001 (raised once the command is killed)
            self._errors.append(error)
        if self._errors:
            self._remote.helper("abort", self._folder)
            raise self._errors[0]
        return code

    def _feed(self, chunks: Iterable[bytes]) -> None:
        try:
            for number, part in enumerate(_parts(chunks)):
                if self._is_over.is_set():
                    return
                path = f"{self._folder}/in{number}"
                self._remote.helper("put", path, self._remote.data_for(path, part))
        except Exception as error:  # noqa: BLE001 (raised again in the caller's thread)
            self._errors.append(error)


class _Output:
    """One of a command's two output files, which is read a piece at a time."""

    def __init__(self, sink: Sink) -> None:
        self.offset = 0
        self.size: int | None = None
        """How long the file was when the command ended."""
        self._sink = sink

    @property
    def is_complete(self) -> bool:
        return self.size is not None and self.offset >= self.size

    def take(self, encoded: str) -> None:
        chunk = base64.b64decode(encoded)
        if self.size is not None:  # what a background child writes later is not the command's
            chunk = chunk[: max(self.size - self.offset, 0)]
        if chunk:
            self.offset += len(chunk)
            self._sink(chunk)


def _parts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The input in parts that can be uploaded, and then the empty one that ends it."""
    for chunk in chunks:
        for start in range(0, len(chunk), _PART_BYTES):
            yield chunk[start : start + _PART_BYTES]
    yield b""


def _script(execution: Execution, folder: str) -> bytes:
    lines = [f"echo $$ >{folder}/pid"]
    if execution.stderr is None:
        lines.append("exec 2>&1")
    lines.append(f"cd -- {shlex.quote(execution.cwd)} || exit 126")
    for name, value in execution.env.items():
        lines.append("export " + shlex.quote(f"{name}={value}"))
    lines.append(f"exec -- {shlex.join(execution.argv)}\n")
    return _HALF_A_PAIR.sub("?", "\n".join(lines)).encode(errors="surrogateescape")
