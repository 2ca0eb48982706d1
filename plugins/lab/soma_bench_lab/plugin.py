"""The hooks: the `miner` commands."""

from collections.abc import Callable, Iterable
from importlib import import_module

from soma_bench import Command, Registry, Settings, hookimpl
from soma_bench import options as core
from soma_bench_lab import options
from soma_bench_miner import SIDECAR_OPTIONS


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
            (options.FILE, options.FROM, core.JSON, core.PROTECT, *SIDECAR_OPTIONS),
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
        return int(import_module(f"soma_bench_lab.{command}_command").run(registry, settings))

    return run
