"""Registers the `demo` command."""

from collections.abc import Iterable

from soma_bench import Command, Registry, Settings, hookimpl, options
from soma_bench_demo._options import BACKEND, FOR_YOUR_MINER, MINER, OUTPUT_DIR, REPETITIONS

# Core may name no agent or miner, so the examples of `run` that do are here.
_EXAMPLES = {
    "Try a miner of your own, with a tiny agent that takes seconds.": (
        "soma-bench demo --miner my_miner.py --backend command"
    ),
    "Compare a miner with the baseline on 20 real tasks, with a budget of $20.": (
        "soma-bench run --backend openclaw --benchmark SWE-bench/SWE-bench_Verified --sample 20 "
        "--baseline --miner lean --max-cost 20"
    ),
    "See what a run of your own miner would do, and spend nothing.": (
        "soma-bench run --backend openclaw --tasks my-tasks --miner my_miner.py --dry-run"
    ),
}


def _run(registry: Registry, settings: Settings) -> int:
    from soma_bench_demo._demo import run_demo

    return run_demo(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer the command, as the place for a newcomer to start."""
    demo = Command(
        "demo",
        "See a whole comparison, with no key or Docker. A real agent works on three small "
        "tasks, with and without a miner. The model is scripted.",
        _run,
        (MINER, BACKEND, REPETITIONS, OUTPUT_DIR, options.JSON, *FOR_YOUR_MINER),
        introduction="Start with `soma-bench demo`, which needs no key and no Docker.",
        group="Main commands",
        order=10,
        examples=_EXAMPLES,
    )
    return [demo]
