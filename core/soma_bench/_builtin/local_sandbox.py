"""The `local` sandbox: a temporary folder and plain processes. It is no security boundary."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from soma_bench._builtin.local_cleanup import MARKER, kill_marked, remove_tree
from soma_bench._model.errors import InfrastructureError
from soma_bench._model.sandbox import Completed, Execution, Sandbox, SandboxSpec, Saved, Sink

_KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH")
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold


class LocalSandbox(Sandbox):
    def __init__(self, root: Path, spec: SandboxSpec) -> None:
        self.id = root.name
        self.facts = {"provider": "local", "network_isolated": False}
        self._root = root
        self._mounts = spec.mounts
        self.workdir = self.path(spec.environment.workdir or "/workspace")
        self.scratch = self.path("/soma")
        for folder in (self.workdir, self.scratch, root / "home", root / "tmp"):
            Path(folder).mkdir(parents=True, exist_ok=True)
        own = {"HOME": str(root / "home"), "TMPDIR": str(root / "tmp")}
        clean = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ} | own
        self._env = dict(os.environ) if spec.environment.inherit_env else clean
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        self._closed = False

    def path(self, path: str) -> str:
        if Path(path).is_relative_to(self._root):
            return path
        for mount in self._mounts:
            if Path(path).is_relative_to(mount.target):
                return str(mount.source / Path(path).relative_to(mount.target))
        return str(self._root / os.path.normpath(f"/{path}").lstrip("/"))

    def expose(self, port: int) -> str:
        return f"http://127.0.0.1:{port}"

    def execute(self, execution: Execution) -> Completed:
        try:
            process = self._spawn(execution)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            complaint = f"{error.filename}: {error.strerror}\n"
            (execution.stderr or execution.stdout)(os.fsencode(complaint))
            return Completed(126 if isinstance(error, PermissionError) else 127)
        try:
            ended = _supervise(process, execution)
        except BaseException:
            _kill_group(process.pid)
            raise
        finally:
            self._forget_if_empty(process.pid)
        self._raise_if_closed()
        return ended

    def stop_processes(self) -> None:
        with self._lock:
            groups, self._groups = self._groups, set()
        for group in groups:
            _kill_group(group)
        kill_marked(self._root)

    def save(self) -> Saved | None:
        known = (Path(self.workdir), Path(self.scratch))
        for parent, folders, files in os.walk(self._root):
            folders[:] = [name for name in folders if Path(parent, name) not in known]
            if files:
                return None
        return Saved(image=None)

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self.stop_processes()
        remove_tree(self._root)

    def _spawn(self, execution: Execution) -> subprocess.Popen[bytes]:
        with self._lock:
            self._raise_if_closed()
            process = subprocess.Popen(
                execution.argv,
                cwd=execution.cwd,
                env={**self._env, "PWD": execution.cwd, **execution.env, MARKER: str(self._root)},
                stdin=subprocess.DEVNULL if execution.stdin == (b"",) else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if execution.stderr else subprocess.STDOUT,
                start_new_session=True,
            )
            self._groups.add(process.pid)
        return process

    def _forget_if_empty(self, group: int) -> None:
        """The number of a group that has ended may soon be someone else's."""
        try:
            os.killpg(group, 0)
        except OSError:
            with self._lock:
                self._groups.discard(group)

    def _raise_if_closed(self) -> None:
        if self._closed or not self._root.exists():
            raise InfrastructureError("The local sandbox was closed.")


def _supervise(process: subprocess.Popen[bytes], execution: Execution) -> Completed:
    cut_short: list[str] = []

    def cut(reason: str) -> None:
        if process.returncode is None:
            cut_short.append(reason)
            _kill_group(process.pid)

    if process.stdin:
        threading.Thread(target=_feed, args=(process.stdin, execution.stdin), daemon=True).start()
    streams = [(process.stdout, execution.stdout), (process.stderr, execution.stderr)]
    sinks = {stream.fileno(): sink for stream, sink in streams if stream and sink}
    exited, exit_signal = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(exit_signal)

    threading.Thread(target=wait, daemon=True).start()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, exited)
        for stream, _ in streams:
            if stream:
                stack.callback(_discard_rest, stream)
        if execution.stop:
            stack.enter_context(execution.stop.calling(lambda: cut("stop")))
        if not _pump(sinks, exited, execution.timeout):
            cut("timeout")
            _pump(sinks, exited, None)
    if cut_short:
        return Completed(None, timed_out=cut_short[0] == "timeout")
    return Completed(process.returncode if process.returncode >= 0 else 128 - process.returncode)


def _pump(sinks: Mapping[int, Sink], exited: int, timeout: float | None) -> bool:
    """Hand on output until the command exits; False if the time ran out first."""
    deadline = None if timeout is None else time.monotonic() + timeout
    with selectors.PollSelector() as selector:
        for descriptor in (*sinks, exited):
            os.set_blocking(descriptor, False)
            selector.register(descriptor, selectors.EVENT_READ)
        while deadline is None or time.monotonic() < deadline:
            patience = None if deadline is None else min(deadline - time.monotonic(), 3600)
            ready = [key.fd for key, _ in selector.select(patience)]
            for descriptor in sinks if exited in ready else ready:
                with contextlib.suppress(BlockingIOError):
                    if chunk := os.read(descriptor, _PIPE_BYTES):
                        sinks[descriptor](chunk)
                    elif exited not in ready:
                        selector.unregister(descriptor)
            if exited in ready:
                return True
    return False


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


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
