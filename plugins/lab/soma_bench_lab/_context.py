"""What the `miner` commands share."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from attrs import evolve

from soma_bench import (
    Context,
    ForwardingSidecar,
    Miner,
    Registry,
    Settings,
    Sidecar,
    UsageError,
)
from soma_bench.terminal import say, some
from soma_bench.variants import variant_name
from soma_bench_lab import _options


def some_miners(registry: Registry, given: Iterable[str], settings: Settings) -> list[Miner]:
    """Those that are given, and those that a compressor's own options name: one at least."""
    miners = registry.chosen_miners(given, settings)
    if not miners:
        raise UsageError("Name a miner, by its file or its name. --help-all shows other kinds.")
    return _with_variants_told_apart(miners)


def one_miner(registry: Registry, settings: Settings) -> Miner:
    """That of a command which takes one."""
    miners = registry.chosen_miners(filter(None, [settings[_options.FILE]]), settings)
    if len(miners) != 1:
        names = some([each.name for each in miners])
        raise UsageError(f"This command takes one miner, and was given {len(miners)}: {names}.")
    return miners[0]


def _with_variants_told_apart(miners: Sequence[Miner]) -> list[Miner]:
    """Variants that share a name go by their paths, and one that is given twice runs once."""
    distinct = [
        each for index, each in enumerate(miners) if not (each.constants and each in miners[:index])
    ]
    uses = Counter(each.name for each in distinct)
    return [
        evolve(each, name=variant_name(each.origin, each.constants))
        if each.constants and uses[each.name] > 1
        else each
        for each in distinct
    ]


@contextmanager
def lab_context(registry: Registry, settings: Settings) -> Iterator[Context]:
    """A context whose folder is `--output-dir`, or else a temporary one."""
    with tempfile.TemporaryDirectory(prefix="soma-lab-") as temporary:
        folder = settings[_options.KEEP] or Path(temporary)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
        run_id = os.urandom(6).hex()
        yield Context(
            registry=registry, settings=settings, run_id=run_id, folder=folder, notify=say
        )


@contextmanager
def open_sidecar(miner: Miner, context: Context) -> Iterator[Sidecar]:
    """Load a miner that is handed messages, as a forwarding proxy is not."""
    compressor = context.registry.compressor_of(miner, context.settings)
    with compressor.open(miner, context) as sidecar:
        if isinstance(sidecar, ForwardingSidecar):
            raise UsageError(f"{miner.name} is a forwarding proxy, which this command cannot run.")
        yield sidecar
