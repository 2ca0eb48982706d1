"""The process runtime: a child of this program, confined unless the user says otherwise."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from attrs import field, frozen

from soma_bench import Context, InfrastructureError, Miner
from soma_bench import options as core
from soma_bench_miner.sidecar import vocabulary
from soma_bench_miner.sidecar.confinement import confined
from soma_bench_miner.sidecar.dependencies import granted_paths
from soma_bench_miner.sidecar.interpreter import REMEDY, Interpreter, inherited_variables
from soma_bench_miner.sidecar.pipe import Sink, Streams
from soma_bench_miner.sidecar.readable import Readable, readable

CHILD = Path(__file__).with_name("child.py")
SCRIPT = "base_miner.py"


@frozen
class ProcessRuntime:
    files: Mapping[str, bytes] = field(repr=False)
    python: str
    variables: Mapping[str, str]
    readable: Readable | None = field(repr=False)
    """None if the miner is not confined."""
    parent: Path
    """Of each child's own folder."""
    remedy = REMEDY

    @classmethod
    @contextmanager
    def open(
        cls, miner: Miner, helpers: Mapping[str, bytes], context: Context, *, confine: bool
    ) -> Iterator[ProcessRuntime]:
        settings, variables = context.settings, inherited_variables()
        interpreter = Interpreter.of(settings)
        # Named, since tiktoken would look under the miner's own temporary folder.
        cache: Path | None = vocabulary.users_cache()
        has_tiktoken = any((folder / "tiktoken").is_dir() for folder in interpreter.path)
        if confine and has_tiktoken and vocabulary.is_used_by(miner):
            cache = vocabulary.cache_for(miner, context)
        variables["TIKTOKEN_CACHE_DIR"] = str(cache)
        allowed = None
        if confine:
            names = ("LD_LIBRARY_PATH", "NLTK_DATA", "TIKTOKEN_CACHE_DIR")
            data = (each for name in names for each in variables.get(name, "").split(os.pathsep))
            own = [CHILD, Path(miner.origin), *granted_paths(settings)]
            private = [Path.cwd(), Path(".env"), context.folder, settings[core.TASKS]]
            allowed = readable(
                interpreter,
                also=[*own, *filter(Path.is_absolute, map(Path, data))],
                private=filter(None, private),
            )
        files = {**helpers, SCRIPT: miner.source}
        with _folder_that_dies_with_us() as parent:
            yield cls(files, interpreter.program, variables, allowed, parent)

    @contextmanager
    def place(self) -> Iterator[Folder]:
        with tempfile.TemporaryDirectory(dir=self.parent, ignore_cleanup_errors=True) as name:
            for path, content in self.files.items():
                Path(name, path).parent.mkdir(parents=True, exist_ok=True)
                Path(name, path).write_bytes(content)
            Path(name, ".env").touch()  # dotenv climbs from the script until it finds one
            yield Folder(Path(name), self)


@contextmanager
def _folder_that_dies_with_us() -> Iterator[Path]:
    """Even if we are killed. A confined child could not remove its own."""
    folder = tempfile.mkdtemp(prefix="soma-miner-")
    remover = ["sh", "-c", 'read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }', folder]
    with subprocess.Popen(
        remover, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ):
        yield Path(folder)


@frozen
class Folder:
    """The child's working folder and home, where it can write."""

    path: Path
    runtime: ProcessRuntime
    facts: Mapping[str, Any] = field(factory=dict)

    @property
    def script(self) -> str:
        return str(self.path / SCRIPT)

    def run(self, streams: Streams, env: dict[str, str]) -> int:
        runtime = self.runtime

        def start() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                [runtime.python, str(CHILD), self.script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.path,
                env={**runtime.variables, "HOME": str(self.path), "TMPDIR": str(self.path), **env},
                start_new_session=True,
            )

        try:
            process = confined(start, runtime.readable, self.path) if runtime.readable else start()
        except OSError as error:
            message = f"Could not start {runtime.python}: {error.strerror}"
            raise InfrastructureError(message) from None

        def kill() -> None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)

        readers = [
            threading.Thread(target=_drain, args=pair, daemon=True)
            for pair in ((process.stdout, streams.stdout), (process.stderr, streams.stderr))
        ]
        writer = threading.Thread(target=_feed, args=(process.stdin, streams.stdin), daemon=True)
        for thread in (*readers, writer):
            thread.start()
        # The child ends when its input does, and reaps its fork first. Force is the last resort.
        last_resort = threading.Timer(2, kill)
        with streams.stop.calling(last_resort.start):
            code = process.wait()
        last_resort.cancel()
        kill()  # whatever the miner started
        for thread in readers:
            thread.join(1)
        return code


def _feed(pipe: IO[bytes], chunks: Iterable[bytes]) -> None:
    with suppress(OSError), pipe:
        for chunk in chunks:
            pipe.write(chunk)
            pipe.flush()


def _drain(pipe: IO[bytes], sink: Sink) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            sink(chunk)
