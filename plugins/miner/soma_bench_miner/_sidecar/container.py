"""The container runtime: no network, not root, read-only and limited."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from attrs import evolve, frozen

from soma_bench import (
    Context,
    Miner,
    Mount,
    Sandbox,
    Sandboxes,
    SandboxProvider,
    SandboxSpec,
    UsageError,
    can_lock_down,
)
from soma_bench import options as core
from soma_bench_miner import _options
from soma_bench_miner._project import Project
from soma_bench_miner._sidecar.dependencies import granted_paths
from soma_bench_miner._sidecar.image import miner_environment
from soma_bench_miner._sidecar.pipe import CONTAINER_GIB, Streams
from soma_bench_miner._sidecar.process import CHILD, CHILD_FILES, SCRIPT

_FOLDER = "/app/miner"
_CHILD_FOLDER = "/app/soma_bench"


@frozen
class Container:
    """The sandbox of one child."""

    sandbox: Sandbox
    script: str

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.sandbox.facts

    def run(self, streams: Streams, env: dict[str, str]) -> int | None:
        scratch = self.sandbox.scratch
        return self.sandbox.run(
            ["python3", f"{_CHILD_FOLDER}/{CHILD.name}", self.script],
            cwd=scratch,
            env={"HOME": scratch, **env},
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            stop=streams.stop,
        ).exit_code


@frozen
class ContainerRuntime:
    """Starts a container for each child."""

    sandboxes: Sandboxes
    spec: SandboxSpec
    script: str
    remedy = f"Give {_options.IMAGE.flag} an image with python3, 3.8 or later, on its PATH."

    @contextmanager
    def place(self) -> Iterator[Container]:
        with closing(self.sandboxes.start(self.spec)) as sandbox:
            yield Container(sandbox, self.script)


@contextmanager
def open_containers(
    miner: Miner, helpers: Mapping[str, bytes], context: Context
) -> Iterator[ContainerRuntime]:
    """The runtime, with its image ready."""
    with (
        tempfile.TemporaryDirectory(prefix="soma-miner-") as folder,
        _provider(context).open(context) as sandboxes,
    ):
        contents = {f"{_FOLDER}/{path}": content for path, content in helpers.items()}
        contents |= {f"{_CHILD_FOLDER}/{file.name}": file.read_bytes() for file in CHILD_FILES}
        granted = granted_paths(context.settings)
        mounts = [Mount(path.resolve(), str(path)) for path in granted]
        if isinstance(miner, Project):
            script = str(PurePosixPath(_FOLDER, miner.package))
            miner.write(Path(folder, "miner"), granted)
            mounts.append(Mount(Path(folder, "miner"), _FOLDER))
        else:
            script = f"{_FOLDER}/{SCRIPT}"
            contents[script] = miner.source
        mounts += _mounts_of(contents, Path(folder))
        environment = miner_environment(miner, context, sandboxes)
        environment = evolve(environment, cpus=2, memory=f"{CONTAINER_GIB}g")
        spec = SandboxSpec(
            environment=environment, role="miner", mounts=tuple(mounts), locked_down=True
        )
        yield ContainerRuntime(sandboxes, spec, script)


def _provider(context: Context) -> SandboxProvider:
    """The run's own if it can hold code that is not trusted, else any other that can."""
    installed = context.registry.sandboxes
    able = {each.name: each for each in installed if can_lock_down(each)}
    for name in (context.settings[core.SANDBOX], installed.default, *able):
        if name in able:
            return able[name]
    raise UsageError(
        "No installed sandbox can lock a miner's container down.",
        remedy="Install one that can, such as soma-bench-docker. See `soma-bench plugins`.",
    )


def _mounts_of(contents: Mapping[str, bytes], folder: Path) -> list[Mount]:
    """Write each content to a file in `folder`, to be mounted at its key."""
    mounts = []
    for number, (target, content) in enumerate(contents.items()):
        source = folder / str(number)
        source.write_bytes(content)
        source.chmod(0o644)  # the container's user is not this one
        mounts.append(Mount(source, target))
    return mounts
