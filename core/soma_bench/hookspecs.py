"""The hooks that a plugin may implement.

A plugin is a module named by an entry point in the group `soma_bench`. It marks functions with
`@soma_bench.hookimpl`. Every hook is called once, at start-up, on every plugin, and returns the
objects that the plugin offers; their behaviour is described by the protocols that they follow.
A function may take the argument `registry`, to hand to its objects. The other plugins are in it
by the time those are used.

Start-up includes `--help`, so a hook must import nothing heavy and do no work. A plugin that
fails here is reported by name and stops only the commands that need it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

from soma_bench._model.commands import Command, NamedMiner, Preset
from soma_bench._model.protocols import (
    Backend,
    Compressor,
    Executor,
    Grader,
    Reporter,
    RowFormat,
    SandboxProvider,
    Source,
)
from soma_bench._model.stopping import StopRule
from soma_bench._model.translations import Translation

if TYPE_CHECKING:
    from soma_bench._registry import Registry

__all__ = [
    "hookimpl",
    "soma_bench_backends",
    "soma_bench_commands",
    "soma_bench_compressors",
    "soma_bench_executors",
    "soma_bench_graders",
    "soma_bench_miners",
    "soma_bench_presets",
    "soma_bench_reporters",
    "soma_bench_row_formats",
    "soma_bench_sandboxes",
    "soma_bench_sources",
    "soma_bench_stop_rules",
    "soma_bench_translations",
]

_hookspec = pluggy.HookspecMarker("soma_bench")
hookimpl = pluggy.HookimplMarker("soma_bench")


@_hookspec
def soma_bench_sources(registry: Registry) -> Iterable[Source]:
    """Offer readers of tasks. All are asked about `--tasks` or `--benchmark`; the surest wins."""
    return ()


@_hookspec
def soma_bench_row_formats(registry: Registry) -> Iterable[RowFormat]:
    """Offer kinds of JSON row. A source of rows asks all about each row; the surest wins."""
    return ()


@_hookspec
def soma_bench_backends(registry: Registry) -> Iterable[Backend]:
    """Offer agents, chosen with `--backend`."""
    return ()


@_hookspec
def soma_bench_translations(registry: Registry) -> Iterable[Translation]:
    """Offer translations between model APIs. Each is asked whether it is on for an arm."""
    return ()


@_hookspec
def soma_bench_compressors(registry: Registry) -> Iterable[Compressor]:
    """Offer compression sidecars, which run miners for the proxy; chosen with `--compressor`."""
    return ()


@_hookspec
def soma_bench_miners(registry: Registry) -> Iterable[NamedMiner]:
    """Offer miner files by name, chosen with `--miner`."""
    return ()


@_hookspec
def soma_bench_graders(registry: Registry) -> Iterable[Grader]:
    """Offer graders, chosen by each task's `grading.grader`."""
    return ()


@_hookspec
def soma_bench_sandboxes(registry: Registry) -> Iterable[SandboxProvider]:
    """Offer places to run commands in, chosen with `--sandbox`."""
    return ()


@_hookspec
def soma_bench_executors(registry: Registry) -> Iterable[Executor]:
    """Offer ways to spread attempts over machines, chosen with `--executor`."""
    return ()


@_hookspec
def soma_bench_stop_rules(registry: Registry) -> Iterable[StopRule]:
    """Offer rules that end a run or an arm early. Each is asked whether it is on."""
    return ()


@_hookspec
def soma_bench_reporters(registry: Registry) -> Iterable[Reporter]:
    """Offer summaries, such as a scorecard. All are called when `soma-bench run` ends."""
    return ()


@_hookspec
def soma_bench_presets(registry: Registry) -> Iterable[Preset]:
    """Offer sets of flags by name, chosen with `--preset`."""
    return ()


@_hookspec
def soma_bench_commands(registry: Registry) -> Iterable[Command]:
    """Offer commands of `soma-bench`."""
    return ()
