"""The hooks: the `miner` sidecar, the reference miners and the `miner` commands."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from soma_bench import (
    Compressor,
    Context,
    Miner,
    MinerInputs,
    NamedMiner,
    Settings,
    Sidecar,
    hookimpl,
)
from soma_bench_miner import _options

_REFERENCE_MINERS = {
    "identity": "Changes nothing.",
    "mask": "Omits tool output older than the last 10 turns.",
    "batched-mask": "The same in rare, large steps, which spare the prompt cache.",
    "stable": "Shortens a result once, on first sight, and refers back to repeated output.",
}


class MinerCompressor:
    name = "miner"
    summary = "Runs a Python file's compress_messages in a child process or a container."
    options = _options.SIDECAR_OPTIONS
    is_default = True

    def describe(self, miner: Miner, settings: Settings) -> MinerInputs:
        from soma_bench_miner.sidecar.dependencies import Dependencies

        return Dependencies.of(miner, settings).describe(settings)

    def open(self, miner: Miner, context: Context) -> AbstractContextManager[Sidecar]:
        from soma_bench_miner.sidecar.session import open_sidecar

        return open_sidecar(miner, context)


@hookimpl
def soma_bench_compressors() -> Iterable[Compressor]:
    return [MinerCompressor()]


@hookimpl
def soma_bench_miners() -> Iterable[NamedMiner]:
    folder = Path(__file__).with_name("miners")
    return [
        NamedMiner(name, folder / f"{name.replace('-', '_')}.py", summary)
        for name, summary in _REFERENCE_MINERS.items()
    ]
