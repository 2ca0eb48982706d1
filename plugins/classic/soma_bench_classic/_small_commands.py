"""The classic commands that run no agent."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import soma_bench
from soma_bench import ExitCode, Registry, Settings, UsageError, load_run, load_tasks, options
from soma_bench.files import write_atomically
from soma_bench_classic import _manifest, _options
from soma_bench_classic._scaffold import Scaffold, show
from soma_bench_classic._variables import say


def info(registry: Registry, settings: Settings) -> int:
    show(_package(registry))
    return ExitCode.OK


def benchmark_info(registry: Registry, settings: Settings) -> int:
    defaults = {
        "runtime_backend": _options.RUNTIME_BACKEND.default,
        "workspace": _options.WORKSPACE.default,
        "max_iterations": _options.MAX_ITERATIONS.default,
        "concurrency": options.CONCURRENCY.default,
        "output_dir": str(_options.OUTPUT_ROOT.default),
    }
    runtime = {
        "runtime_backends": [backend.name for backend in registry.backends],
        "workspace_types": list(_options.WORKSPACE.choices),
        "defaults": defaults,
        "execution_state": "scaffolded",
    }
    show(_package(registry) | runtime)
    return ExitCode.OK


def tally(registry: Registry, settings: Settings) -> int:
    run = load_run(settings[_options.RESULTS])
    _refuse_overwriting(run.output, settings[_options.OUTPUT_FILE])
    show(run.summary() | {"output_json": str(run.output)}, settings[_options.OUTPUT_FILE])
    return ExitCode.OK


def plan_images(registry: Registry, settings: Settings) -> int:
    registry.backends[settings[_options.RUNTIME_BACKEND]]  # refuses an unknown one
    _refuse_overwriting(settings[_options.DATASET], settings[_options.OUTPUT_FILE])
    show(Scaffold.of_manifest(settings).image_plan(), settings[_options.OUTPUT_FILE])
    return ExitCode.OK


def make_manifest(registry: Registry, settings: Settings) -> int:
    path = settings[_options.MANIFEST_FILE]
    if path.is_dir() or (path.exists() and path.stat().st_size and not _manifest.is_manifest(path)):
        raise UsageError(f"{path} exists and is not a manifest. Choose another --output-file.")
    entries = [_manifest.Entry.of(task, settings) for task in load_tasks(registry, settings)]
    write_atomically(path, _manifest.content(entries))
    show({"manifest": str(path), "manifest_row_count": len(entries)})
    return ExitCode.OK


def prebake(registry: Registry, settings: Settings) -> int:
    say("Prebaked images are no longer needed: there is no Docker-in-Docker. Nothing was built.")
    return ExitCode.OK


def _package(registry: Registry) -> dict[str, Any]:
    plugins = {name for kind in registry.catalogs.values() for name in kind.plugin_of.values()}
    return {
        "package": "soma-bench",
        "version": soma_bench.__version__,
        "components": sorted(plugins),
    }


def _refuse_overwriting(source: Path, target: Path | None) -> None:
    if target and target.resolve() == source.resolve():
        raise UsageError(f"--output-file would overwrite {source}. Choose another.")
