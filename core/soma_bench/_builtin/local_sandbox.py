"""The `local` sandbox: a temporary folder and plain processes. It is no security boundary."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import evolve

from soma_bench import processes
from soma_bench._builtin.local_cleanup import MARKER, kill_marked, marked_programs, remove_tree
from soma_bench._builtin.local_copy import copy_content
from soma_bench._errors import InfrastructureError
from soma_bench._model.sandbox import Completed, Execution, Sandbox, SandboxSpec, Saved

_KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH")


class LocalSandbox(Sandbox):
    """Every absolute path of the task is moved under one temporary folder."""

    is_local = True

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
            ended = processes.supervise(process, execution)
        finally:
            self._forget_if_empty(process.pid)
        self._raise_if_closed()
        return ended

    def upload(
        self, source: Path, target: str, *, exclude: Sequence[str] = (), without: Iterable[str] = ()
    ) -> None:
        self._raise_if_closed()
        folder, place = source.resolve(strict=True), Path(self.workdir, target)
        left_out = {str(folder / path) for path in without}

        def is_excluded(entry: os.DirEntry[str]) -> bool:
            return entry.path in left_out or any(fnmatchcase(entry.name, each) for each in exclude)

        try:
            place.mkdir(parents=True, exist_ok=True)
            copy_content(str(folder), str(place), is_excluded)
        except OSError as error:
            raise InfrastructureError(f"Could not copy files to {place}: {error}") from error

    def stop_processes(self) -> None:
        with self._lock:
            groups, self._groups = self._groups, set()
        for group in groups:
            processes.kill_group(group)
        kill_marked(self._root)

    def running_programs(self) -> list[str]:
        return marked_programs(self._root)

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
            env = {**self._env, "PWD": execution.cwd, **execution.env, MARKER: str(self._root)}
            process = processes.start(evolve(execution, env=env))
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
