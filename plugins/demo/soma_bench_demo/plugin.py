"""What this package registers."""

from collections.abc import Iterable

from attrs import evolve

from soma_bench import Command, Registry, Settings, hookimpl, options

BACKEND = evolve(options.BACKEND, default="openclaw")


def _run(registry: Registry, settings: Settings) -> int:
    from soma_bench_demo.demo import run_demo

    return run_demo(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    summary = (
        "Compare a baseline with a miner, with no key or Docker. A real agent works on three "
        "small tasks; the model is scripted."
    )
    folder = evolve(options.OUTPUT_DIR, help="Default: a new folder under ./outputs.")
    introduction = "Start with `soma-bench demo`, which needs no key and no Docker."
    return [
        Command("demo", summary, _run, (BACKEND, folder, options.JSON), introduction=introduction)
    ]
