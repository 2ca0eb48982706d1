"""The hooks: the source of manifests, the network's preset and the `benchmark-*` commands.

The commands load the runner, so each is imported only when it is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import soma_bench_rows as rows
from soma_bench import Command, Kind, Preset, Registry, Settings, Source, Task, hookimpl
from soma_bench_classic import _manifest, _options, _preset

_GROUP = "Classic commands"
_KINDS_IN_A_RUN: tuple[Kind, ...] = ("source", "backend", "compressor", "grader", "sandbox")


class ManifestSource:
    """Lets every command that takes `--tasks` read a manifest."""

    name = "manifest"
    summary = "Benchmark manifests, as benchmark-run-infer reads them."
    options = rows.SOURCE_OPTIONS

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def confidence(self, location: Path | str, settings: Settings) -> int:
        return 3 if isinstance(location, Path) and _manifest.is_manifest(location) else 0

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        from soma_bench_classic._tasks import tasks_of

        return tasks_of(_manifest.read(Path(location)), self._registry, settings)


def _solve(registry: Registry, settings: Settings) -> int:
    from soma_bench_classic._solve import solve

    return solve(registry, settings)


def _run_infer(registry: Registry, settings: Settings) -> int:
    from soma_bench_classic._infer import run_infer

    return run_infer(registry, settings)


def _make_manifest(registry: Registry, settings: Settings) -> int:
    from soma_bench_classic._make_manifest import make_manifest

    return make_manifest(registry, settings)


def _tally(registry: Registry, settings: Settings) -> int:
    from soma_bench_classic._tally import tally

    return tally(settings)


@hookimpl
def soma_bench_sources(registry: Registry) -> Iterable[Source]:
    """Offer manifests."""
    return [ManifestSource(registry)]


@hookimpl
def soma_bench_presets() -> Iterable[Preset]:
    """Offer the SOMA network's set-up."""
    return [_preset.NETWORK]


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer the commands of SOMA Bench 0.1, and one that makes their manifests."""
    return [
        Command(
            "benchmark-solve",
            "Run one task from scratch, and print JSON.",
            _solve,
            _options.FOR_SOLVE,
            uses=_KINDS_IN_A_RUN,
            group=_GROUP,
            order=200,
        ),
        Command(
            "benchmark-run-infer",
            "Run the tasks that a manifest lists. It appends to output.jsonl and prints JSON.",
            _run_infer,
            _options.FOR_RUN_INFER,
            uses=_KINDS_IN_A_RUN,
            group=_GROUP,
            order=210,
        ),
        Command(
            "benchmark-make-manifest",
            "Write a manifest for benchmark-run-infer.",
            _make_manifest,
            _options.FOR_MAKE_MANIFEST,
            uses=("source",),
            group=_GROUP,
            order=220,
        ),
        Command(
            "benchmark-eval",
            "Count the results in an output.jsonl. It runs no tests.",
            _tally,
            _options.FOR_EVAL,
            group=_GROUP,
            order=230,
        ),
    ]
