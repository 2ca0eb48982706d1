"""A place to run commands: what a provider implements, and what backends and graders call."""

from __future__ import annotations

import contextlib
import fnmatch
import posixpath
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import IO

from attrs import field, frozen

from soma_bench import archives
from soma_bench._errors import InfrastructureError, UsageError
from soma_bench._model.output import Clipped, Sink
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import Environment
from soma_bench.files import user_path

_CHUNK = 1 << 18
# Through a file, since a daemon that .bashrc starts would hold a pipe open. Debian's /etc/profile
# replaces PATH, so the image's own follows it.
_AS_LOGIN_SHELL = """_path=$PATH _exported=$(mktemp) &&
bash -lic 'export -p >"$0"' "$_exported" >/dev/null 2>&1
. "$_exported" 2>/dev/null; rm -f "$_exported"; PATH=$PATH:$_path; cd "$PWD"
"""


@frozen
class Mount:
    """A host file or folder that a sandbox may read at `target`."""

    source: Path
    target: str

    @classmethod
    def parse(cls, text: str, origin: str) -> Mount:
        """From `PATH[:TARGET]`. The target is by default the path itself. `origin` is the flag."""
        source, colon, target = text.rpartition(":")
        if not colon or Path(text).exists():  # a file's own name may hold a colon
            source, target = text, ""
        path = user_path(source).absolute()
        if not source or not path.exists():
            raise UsageError(f"{origin} {text}: there is no file or folder {source!r}.")
        target = posixpath.normpath(target or str(path))
        if not target.startswith("/") or not target.strip("/"):
            raise UsageError(f"{origin} {text}: the target must be an absolute path below /.")
        return cls(path.resolve(), target)


@frozen(kw_only=True)
class SandboxSpec:
    """What a sandbox is started from."""

    environment: Environment
    role: str = "agent"
    """A label for what it is for, such as `agent` or `grader`."""
    serves_all_attempts: bool = False
    """It is shared by the run, so the limits on one task's sandbox do not lower its own."""
    mounts: tuple[Mount, ...] = ()
    network: str | None = None
    """A network to join. None means no network."""
    locked_down: bool = False
    """For untrusted code: not root, no capability, and read-only but for temporary folders.

    The local sandbox, which confines nothing, ignores this and `network`.
    """


@frozen(kw_only=True)
class Execution:
    """One command, as `Sandbox.run` hands it to a provider."""

    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str] = field(repr=False)
    """Added to the sandbox's own environment."""
    stdin: Iterable[bytes] = field(repr=False)
    """May block between chunks, so read it in a thread of its own unless it is a tuple."""
    stdout: Sink
    stderr: Sink | None
    """None joins stderr to stdout, in the order written."""
    timeout: float | None
    stop: Stop | None
    user: str | None = None
    """In a `Service`, a name or `uid[:gid]` to run it as. None is the container's user."""


@frozen
class Completed:
    """How a command ended."""

    exit_code: int | None
    """128 + N after signal N, 127 if the program is absent; None if we cut the command short."""
    timed_out: bool = False
    stdout: bytes = b""
    stderr: bytes = b""
    stdout_dropped: int = 0
    """How many bytes were left out of the middle of stdout, or of the log that took it."""

    def complaint(self) -> str:
        """The exit code and the end of the output, for an error message."""
        text = (self.stderr or self.stdout).decode(errors="replace").strip()[-600:]
        return f"exit code {self.exit_code}: {text}" if text else f"exit code {self.exit_code}"


@frozen
class Saved:
    """How a sandbox can be made again, with all that its agent did."""

    image: str | None
    """One that holds it all. None if nothing was written outside the repository."""


class Sandbox(ABC):
    """A running sandbox. Every method may be called from several threads at once.

    A sandbox that died or was closed raises `InfrastructureError`; a command that fails does not.
    A relative path is taken from `workdir`.
    """

    is_local: bool = False
    """Its commands are this machine's own processes, and `path` moves the task's paths."""
    id: str
    workdir: str
    """The repository's folder, which exists."""
    scratch: str
    """A writable folder outside the repository, which exists."""
    facts: Mapping[str, object]
    """Plain JSON for the row's `metadata.sandbox`; read after each phase.

    It has `network_isolated`, and where they apply `image`, `image_id`, `image_is_built` and
    `oom_kills`: how many processes have been killed so far for lack of memory.
    """
    command_user: str | None = None
    """What `run` gives as `Execution.user`."""
    task_variables: Mapping[str, str] = MappingProxyType({})
    """What `run` adds to every command's variables."""

    @abstractmethod
    def execute(self, execution: Execution) -> Completed:
        """Run a command without a terminal, handing its output to the sinks as it comes.

        Returns when the command exits, even if a background child still holds its output. On
        `timeout` or `stop`, the command's process group is killed first.
        """

    @abstractmethod
    def expose(self, port: int) -> str:
        """Make a loopback port of this host reachable; return its `http://host:port` inside."""

    @abstractmethod
    def stop_processes(self) -> None:
        """Kill every process that commands have started, and wait until they are gone."""

    @abstractmethod
    def close(self) -> None:
        """Remove the sandbox before returning. Calling it again does nothing."""

    def path(self, path: str) -> str:
        """Where an absolute path, or a mount's target, really is. The local sandbox moves them."""
        return path

    def claim(self, folder: str) -> None:  # noqa: B027 (nothing to do where commands may do it)
        """Let commands create and fill a folder, even where the image's user could not."""

    def connect(self, network: str) -> None:  # noqa: B027 (nothing to do without isolation)
        """Join a network, or with `none` leave it, for tests that run after the agent."""

    def start_service(self) -> None:  # noqa: B027 (only a provider with `runs_services` does it)
        """Run the entry point of its `Service`, and return when that is ready."""

    def mark_start(self) -> None:  # noqa: B027 (only a provider with `runs_services` does it)
        """Count the files that a `Service` has written so far as the image's, not the agent's."""

    @contextlib.contextmanager
    def acting_as(self, user: str | None) -> Iterator[None]:
        """Run the block's commands, from all threads, as this user. Only a `Service` obeys it."""
        previous, self.command_user = self.command_user, user
        try:
            yield
        finally:
            self.command_user = previous

    def running_programs(self) -> list[str]:
        """The names of the processes that commands started, and that may still be running."""
        script = """for each in /proc/[0-9]*; do
            case $each in /proc/1 | /proc/$$) continue ;; esac
            { read -r name <"$each/comm"; } 2>/dev/null && echo "$name"
        done"""
        return self.run(["sh", "-c", script], cwd="/").stdout.decode(errors="replace").splitlines()

    def save(self) -> Saved | None:
        """Keep its files for a later start; None if it cannot. `Sandboxes.discard` frees them."""
        return None

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | Iterable[bytes] = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        merge_output: bool = False,
        timeout: float | None = None,
        stop: Stop | None = None,
    ) -> Completed:
        """Run a command in `cwd`, by default the repository.

        Output with no sink is returned, less its middle past 16 MiB.
        """
        out, err = Clipped.in_memory(), Clipped.in_memory()
        ended = self.execute(
            Execution(
                argv=tuple(argv),
                cwd=cwd or self.workdir,
                env={**self.task_variables, **(env or {})},
                stdin=(stdin,) if isinstance(stdin, bytes) else stdin,
                stdout=stdout or out,
                stderr=None if merge_output else stderr or err,
                timeout=timeout,
                stop=stop,
                user=self.command_user,
            )
        )
        return Completed(ended.exit_code, ended.timed_out, out.value(), err.value(), out.dropped)

    def write(self, path: str, content: bytes, *, executable: bool = False) -> None:
        """Create or replace a file, with its folders."""
        script = 'mkdir -p "$(dirname "$1")" && rm -f "$1" && cat > "$1" && chmod "$2" "$1"'
        argv = ["sh", "-c", script, "sh", path, "755" if executable else "644"]
        done = self.run(argv, stdin=content)
        if done.exit_code != 0:
            raise InfrastructureError(f"Could not write {path} in the sandbox: {done.complaint()}")

    def read(self, path: str, *, limit: int = 64 << 20) -> bytes | None:
        """A regular file's bytes, or None if there is none. One over `limit` is an error."""
        chunks: list[bytes] = []
        script = 'test -f "$1" || exit 44; head -c "$2" < "$1"'
        done = self.run(["sh", "-c", script, "sh", path, str(limit + 1)], stdout=chunks.append)
        if done.exit_code == 44:
            return None
        if done.exit_code != 0:
            raise InfrastructureError(f"Could not read {path} in the sandbox: {done.complaint()}")
        if sum(map(len, chunks)) > limit:
            raise InfrastructureError(
                f"{path} is over the limit of {limit} bytes.", retryable=False
            )
        return b"".join(chunks)

    def upload(
        self, source: Path, target: str, *, exclude: Sequence[str] = (), without: Iterable[str] = ()
    ) -> None:
        """Copy a host folder's content into `target`, keeping links as links.

        `exclude` has patterns of names at any depth, and `without` has paths in the folder.
        """
        folder = source.resolve(strict=True)
        left_out = {folder / path for path in without}

        def is_excluded(path: Path) -> bool:
            return path in left_out or any(fnmatch.fnmatchcase(path.name, each) for each in exclude)

        content = (path for path in archives.walk(folder, is_excluded) if path != folder)
        with tempfile.TemporaryFile() as archive:
            archives.pack(archive, archives.entries(folder, content))
            self.unpack(archive, target)

    def download(self, source: str, target: Path, *, limit: int | None = None) -> None:
        """Copy a folder's content to the host, keeping links as links.

        If some of it cannot be read, or it is over `limit` bytes, the rest is copied and
        `InfrastructureError` is raised.
        """
        with tempfile.TemporaryFile() as archive:
            done = self.pack(source, archive, limit=limit)
            if archive.tell():
                archives.unpack(archive, target)
        if done.exit_code != 0:
            raise InfrastructureError(f"Could not copy all of {source}: {done.complaint()}")

    def pack(
        self,
        source: str,
        into: IO[bytes],
        *,
        limit: int | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Write a folder's content as a tar archive. One that is cut at `limit` has failed."""
        too_large = Stop()

        def write(chunk: bytes) -> None:
            if limit is not None and into.tell() + len(chunk) > limit:
                chunk = chunk[: limit - into.tell()]
                too_large.set()
            into.write(chunk)

        argv = ["tar", "-cf", "-", "-C", posixpath.join(self.workdir, source), "."]
        done = self.run(argv, cwd="/", stdout=write, timeout=timeout, stop=too_large)
        if too_large.is_set():
            return Completed(1, stderr=f"it is over the limit of {limit} bytes".encode())
        return done

    def unpack(self, archive: IO[bytes], target: str) -> None:
        """Extract a tar archive into a folder, which is made if need be."""
        archive.seek(0)
        target = posixpath.join(self.workdir, target)
        argv = ["sh", "-c", 'mkdir -p "$1" && tar -xof - -C "$1"', "sh", target]
        # Not in the repository's folder, which an agent may have removed.
        done = self.run(argv, cwd="/", stdin=iter(lambda: archive.read(_CHUNK), b""))
        if done.exit_code != 0:
            raise InfrastructureError(f"Could not copy files to {target}: {done.complaint()}")


def activated(environment: Environment, argv: Sequence[str]) -> list[str]:
    """`argv`, wrapped so that it runs with the environment's tools active."""
    activation = environment.activation
    if environment.service and environment.service.login_shell:
        activation = _AS_LOGIN_SHELL + activation
    if not activation:
        return list(argv)
    script = f'_argv=("$@"); set --\n{{ {activation}\n}} </dev/null\nexec "${{_argv[@]}}"'
    return ["bash", "-c", script, "bash", *argv]
