"""What this package registers."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import soma_bench_rows as rows
from soma_bench import Command, Registry, Settings, Source, Task, hookimpl, options
from soma_bench_classic import _options


class ManifestSource:
    name = "manifest"
    summary = "Benchmark manifests, as benchmark-run-infer reads them."
    options = rows.OPTIONS

    def confidence(self, location: Path | str, settings: Settings) -> int:
        from soma_bench_classic._manifest import is_manifest

        return 3 if isinstance(location, Path) and is_manifest(location) else 0

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        from soma_bench_classic._manifest import read
        from soma_bench_classic._tasks import tasks_of

        return tasks_of(read(Path(location)), Registry.discover(), settings)


def _on_use(module: str, function: str) -> Callable[[Registry, Settings], int]:
    def run(registry: Registry, settings: Settings) -> int:
        command = getattr(importlib.import_module(f"soma_bench_classic.{module}"), function)
        return int(command(registry, settings))

    return run


@hookimpl
def soma_bench_sources() -> Iterable[Source]:
    return [ManifestSource()]


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    return [
        Command(
            "benchmark-solve",
            "Run one instance, afresh. Prints JSON.",
            _on_use("_solve", "solve"),
            _options.FOR_SOLVE,
            uses=("source", "backend", "compressor", "grader", "sandbox"),
        ),
        Command(
            "benchmark-run-infer",
            "Run the rows of a manifest. Appends to output.jsonl and prints JSON.",
            _on_use("_infer", "run_infer"),
            _options.FOR_RUN_INFER,
            uses=("source", "backend", "compressor", "grader", "sandbox"),
        ),
        Command(
            "benchmark-make-manifest",
            "Write a manifest of tasks from any source.",
            _on_use("_small_commands", "make_manifest"),
            (*options.FOR_TASKS, _options.MANIFEST_FILE),
            uses=("source",),
        ),
        Command(
            "benchmark-eval",
            "Tally an output.jsonl. Runs no tests.",
            _on_use("_small_commands", "tally"),
            (_options.RESULTS, _options.OUTPUT_FILE),
        ),
        Command(
            "benchmark-build-images",
            "Print a manifest's image plan. Builds nothing.",
            _on_use("_small_commands", "plan_images"),
            _options.FOR_BUILD_IMAGES,
        ),
        Command(
            "benchmark-prebake-dind-images",
            "No longer needed.",
            _on_use("_small_commands", "prebake"),
            _options.FOR_PREBAKE,
            hidden=True,
        ),
        Command(
            "benchmark-info",
            "Print the backends and defaults as JSON.",
            _on_use("_small_commands", "benchmark_info"),
        ),
        Command("info", "Print the version as JSON.", _on_use("_small_commands", "info")),
    ]
