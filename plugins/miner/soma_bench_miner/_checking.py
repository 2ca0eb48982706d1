"""The sidecar as `miner check` needs it: a fault is a finding there, and each stage is shown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from soma_bench import CompressorSession, Context, Miner, ModelRequest, ServiceUse
from soma_bench_miner._exchange import EntryPoint, Exchange

COMPRESSOR_NAME = "miner"
"""That of this plugin's compressor."""


class CheckedSession(CompressorSession, Protocol):
    """A session that can also tell how it came to its answer."""

    def exchange(self, request: ModelRequest) -> Exchange:
        """Make the call that `compress` would. Raises `MinerFault`."""

    def start(self) -> object:
        """Begin again, with a miner that has had no call."""


class CheckedSidecar(Protocol):
    """A sidecar whose miner has not been loaded yet, and that prints no warnings."""

    @property
    def service_use(self) -> ServiceUse:
        """What its source shows it to use."""

    def probe(self) -> EntryPoint:
        """Load the miner once. Raises `MinerFault`."""

    def session(self, folder: Path) -> AbstractContextManager[CheckedSession]:
        """Fresh miner state, with its log in `folder`."""


@contextmanager
def open_for_checking(
    miner: Miner, context: Context, hash_seeds: Sequence[int]
) -> Iterator[Sequence[CheckedSidecar]]:
    """A sidecar for each seed of Python's `hash`, all in the runtime that a run would use."""
    from soma_bench_miner._other_compressors import OtherSidecar
    from soma_bench_miner._sidecar.opening import open_unloaded

    if context.registry.compressor_of(miner, context.settings).name != COMPRESSOR_NAME:
        with ExitStack() as stack:  # it takes no seed, but its sessions can still disagree
            yield [OtherSidecar(miner, context, stack)] * len(hash_seeds)
        return
    with open_unloaded(miner, context) as sidecar:
        yield [sidecar.for_checking(seed) for seed in hash_seeds]
