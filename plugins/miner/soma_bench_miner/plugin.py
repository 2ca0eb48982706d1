"""The hooks: the `miner` sidecar, the reference miners and the `miner` commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any

from soma_bench import (
    Command,
    Compressor,
    Context,
    Miner,
    NamedMiner,
    Registry,
    Settings,
    Sidecar,
    hookimpl,
)
from soma_bench import options as core
from soma_bench_miner import options

_REFERENCE_MINERS = {
    "identity": "Changes nothing.",
    "mask": "Omits tool output older than the last 10 turns.",
    "batched-mask": "The same in rare, large steps, which spare the prompt cache.",
    "stable": "Shortens a result once, on first sight, and refers back to repeated output.",
}


class MinerCompressor:
    name = "miner"
    summary = "Runs a Python file's compress_messages in a child process or a container."
    options = options.FOR_SIDECAR

    def describe(self, miner: Miner, settings: Settings) -> Mapping[str, Any]:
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


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    pricing = (options.TOKENIZER, core.MODEL, core.PRICES)
    outputs = (options.HTML, options.KEEP, core.JSON)
    return [
        Command("miner new", "Write a starter miner.", _on_use("new"), (options.NEW_FILE,)),
        Command(
            "miner check",
            "Check a miner against the contract and the competition's rules.",
            _on_use("check"),
            (options.FILE, options.FROM, core.JSON, core.PROTECT, *options.FOR_SIDECAR),
        ),
        Command(
            "miner replay",
            "Estimate what miners would save on recorded runs, after cache effects.",
            _on_use("replay"),
            (
                options.MINERS,
                options.FROM,
                *pricing,
                *outputs,
                core.COMPRESSOR,
                core.PROTECT,
                core.ON_MINER_ERROR,
            ),
            uses=("compressor",),
        ),
        Command(
            "miner serve",
            "Offer a miner as POST /transform and GET /health, on loopback.",
            _on_use("serve"),
            (options.FILE, options.PORT, core.COMPRESSOR, core.PROTECT),
            uses=("compressor",),
        ),
    ]


def _on_use(command: str) -> Callable[[Registry, Settings], int]:
    def run(registry: Registry, settings: Settings) -> int:
        return int(import_module(f"soma_bench_miner.lab.{command}_command").run(registry, settings))

    return run
