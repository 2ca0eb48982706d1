"""The container runtime: no network, not root, read-only and limited."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from soma_bench import Context, Miner, Mount, Sandbox, Sandboxes, SandboxSpec
from soma_bench_miner import _options
from soma_bench_miner.sidecar.dependencies import granted_paths
from soma_bench_miner.sidecar.image import miner_environment
from soma_bench_miner.sidecar.pipe import Streams
from soma_bench_miner.sidecar.process import CHILD

_FOLDER = "/app/miner"
_CHILD = "/app/soma_bench/child.py"


@frozen
class Container:
    sandbox: Sandbox
    script = f"{_FOLDER}/base_miner.py"

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.sandbox.facts

    def run(self, streams: Streams, env: dict[str, str]) -> int | None:
        scratch = self.sandbox.scratch
        return self.sandbox.run(
            ["python3", _CHILD, self.script],
            cwd=scratch,
            env={"HOME": scratch, **env},
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            stop=streams.stop,
        ).exit_code


@frozen
class ContainerRuntime:
    sandboxes: Sandboxes
    spec: SandboxSpec
    remedy = f"Give {_options.IMAGE.flag} an image with python3, 3.8 or later, on its PATH."

    @contextmanager
    def place(self) -> Iterator[Container]:
        with closing(self.sandboxes.start(self.spec)) as sandbox:
            yield Container(sandbox)


@contextmanager
def open_containers(
    miner: Miner, helpers: Mapping[str, bytes], context: Context
) -> Iterator[ContainerRuntime]:
    with (
        tempfile.TemporaryDirectory(prefix="soma-miner-") as name,
        context.registry.sandboxes["docker"].open(context) as sandboxes,
    ):
        contents = {f"{_FOLDER}/{path}": content for path, content in helpers.items()}
        contents |= {Container.script: miner.source, _CHILD: CHILD.read_bytes()}
        mounts = tuple(Mount(Path(name, str(n)), target) for n, target in enumerate(contents))
        for mount in mounts:
            mount.source.write_bytes(contents[mount.target])
            mount.source.chmod(0o644)  # the container's user is not this one
        mounts += tuple(
            Mount(each.resolve(), str(each)) for each in granted_paths(context.settings)
        )
        environment = evolve(miner_environment(miner, context, sandboxes), cpus=2, memory="2g")
        spec = SandboxSpec(environment=environment, role="miner", mounts=mounts, locked_down=True)
        yield ContainerRuntime(sandboxes, spec)
