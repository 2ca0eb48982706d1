"""Registers the `demo` command."""

from collections.abc import Iterable

from soma_bench import Command, Registry, Settings, hookimpl, options
from soma_bench_demo._options import BACKEND, FOR_YOUR_MINER, MINER, OUTPUT_DIR, REPETITIONS


def _run(registry: Registry, settings: Settings) -> int:
    from soma_bench_demo._demo import run_demo

    return run_demo(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer the command, as the place for a newcomer to start."""
    demo = Command(
        "demo",
        "Compare a baseline with a miner, with no key or Docker. A real agent works on three "
        "small tasks; the model is scripted.",
        _run,
        (MINER, BACKEND, REPETITIONS, OUTPUT_DIR, options.JSON, *FOR_YOUR_MINER),
        introduction="Start with `soma-bench demo`, which needs no key and no Docker.",
    )
    return [demo]
