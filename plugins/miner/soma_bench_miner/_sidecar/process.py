"""The process runtime: a child of this program, confined unless the user says otherwise."""

from __future__ import annotations

import functools
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import Context, Execution, InfrastructureError, Miner, Settings, processes
from soma_bench_miner import _options
from soma_bench_miner._project import Project
from soma_bench_miner._sidecar import vocabulary
from soma_bench_miner._sidecar.child import SERVICES_FILE
from soma_bench_miner._sidecar.confinement import confined
from soma_bench_miner._sidecar.dependencies import granted_paths
from soma_bench_miner._sidecar.interpreter import REMEDY, Interpreter, inherited_variables
from soma_bench_miner._sidecar.pipe import Streams
from soma_bench_miner._sidecar.readable import Readable, data_paths, private_paths, readable
from soma_bench_miner._sidecar.template import PROGRAM, Template, shared_template

CHILD = Path(__file__).with_name("child.py")
CHILD_FILES = (CHILD, Path(SERVICES_FILE))
SCRIPT = "base_miner.py"
"""The name under which the SOMA network loads a miner."""

# The child ends when its input does, and reaps its fork first. Force is the last resort.
_GRACE_SECONDS = 2


@frozen
class ProcessRuntime:
    """Gives each child a fresh folder that holds the miner and its helpers."""

    miner: Miner
    helpers: Mapping[str, bytes] = field(repr=False)
    granted: Sequence[Path]
    python: str
    variables: Mapping[str, str]
    readable: Readable | None = field(repr=False)
    """None if the miner is not confined."""
    parent: Path
    """Of each child's own folder."""
    template: Template | None = field(default=None, repr=False)
    remedy = REMEDY

    @classmethod
    @contextmanager
    def open(
        cls, miner: Miner, helpers: Mapping[str, bytes], context: Context, *, confine: bool
    ) -> Iterator[ProcessRuntime]:
        """Work out once, for all of the miner's children, what they are given."""
        interpreter = Interpreter.of(context.settings)
        # Named, since tiktoken would look under the miner's own temporary folder.
        cache: Path | None = vocabulary.users_cache()
        has_tiktoken = any((folder / "tiktoken").is_dir() for folder in interpreter.path)
        if confine and has_tiktoken and vocabulary.is_used_by(miner):
            cache = vocabulary.cache_for(miner, context)
        variables = inherited_variables() | {"TIKTOKEN_CACHE_DIR": str(cache)}
        allowed = None
        if confine:
            allowed = _readable_by(miner, interpreter, variables, context)
        granted = granted_paths(context.settings)
        with _folder_that_dies_with_us() as parent:
            runtime = cls(miner, helpers, granted, interpreter.program, variables, allowed, parent)
            if not _forks(miner, context.settings):
                yield runtime
                return
            with shared_template(context.run_id) as template:
                yield evolve(runtime, template=template)

    @contextmanager
    def place(self) -> Iterator[ChildFolder]:
        with tempfile.TemporaryDirectory(dir=self.parent, ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / ".env").touch()  # dotenv climbs from the script until it finds one
            yield ChildFolder(folder, str(self._copy_into(folder)), self)

    def _copy_into(self, folder: Path) -> Path:
        """Returns what stands for the miner's origin."""
        if isinstance(self.miner, Project):
            self.miner.write(folder / "miner", self.granted)
            return folder / "miner" / self.miner.package
        for path, content in {**self.helpers, SCRIPT: self.miner.source}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder / SCRIPT


def _forks(miner: Miner, settings: Settings) -> bool:
    """A template needs our own Python, and what it has imported could hide a project's modules."""
    is_plain = not settings[_options.PYTHON] and not isinstance(miner, Project)
    return settings[_options.FORK] and is_plain


def _readable_by(
    miner: Miner, interpreter: Interpreter, variables: Mapping[str, str], context: Context
) -> Readable:
    also = [*CHILD_FILES, PROGRAM, *granted_paths(context.settings)]
    private = [*private_paths(context.settings), context.folder]
    if isinstance(miner, Project):  # it has its copy, but the original may be on Python's path
        private += miner.left_out
    else:
        also.append(Path(miner.origin))
    also += data_paths(variables)
    return _readable_in(context.run_id, interpreter, tuple(also), tuple(private))


@functools.lru_cache(maxsize=1)
def _readable_in(
    run_id: str, interpreter: Interpreter, also: tuple[Path, ...], private: tuple[Path, ...]
) -> Readable:
    """The variants of a miner are opened one after another, and may read the same paths."""
    return readable([interpreter], also, private)


@contextmanager
def _folder_that_dies_with_us() -> Iterator[Path]:
    """A shell removes it when its input closes, which happens even if we are killed.

    A confined child could not remove its own.
    """
    folder = tempfile.mkdtemp(prefix="soma-miner-")
    remover = ["sh", "-c", 'read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }', folder]
    with subprocess.Popen(
        remover, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ):
        yield Path(folder)


@frozen
class ChildFolder:
    """The child's working folder and home, where it can write."""

    path: Path
    script: str
    runtime: ProcessRuntime
    facts: Mapping[str, Any] = field(factory=dict)

    def run(self, streams: Streams, env: dict[str, str]) -> int | None:
        folder = str(self.path)
        execution = Execution(
            argv=(self.runtime.python, str(CHILD), self.script),
            cwd=folder,
            env={**self.runtime.variables, "HOME": folder, "TMPDIR": folder, **env},
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            timeout=None,
            stop=streams.stop,
        )
        process = self._start(execution)
        try:
            return processes.supervise(process, execution, grace=_GRACE_SECONDS).exit_code
        finally:
            processes.kill_group(process.pid)  # whatever the miner started

    def _start(self, execution: Execution) -> processes.Process:
        template = self.runtime.template
        try:
            if template and (fork := template.fork(execution, self.runtime.readable)):
                return fork
            if self.runtime.readable is None:
                return processes.start(execution)
            return confined(lambda: processes.start(execution), self.runtime.readable, self.path)
        except OSError as error:
            message = f"Could not start {self.runtime.python}: {error.strerror}"
            raise InfrastructureError(message) from None
