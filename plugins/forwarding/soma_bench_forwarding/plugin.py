"""The hooks: the `forwarding` compressor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from soma_bench import (
    Compressor,
    Context,
    ForwardingSidecar,
    Miner,
    MinerInputs,
    Settings,
    hookimpl,
)
from soma_bench_forwarding import _options
from soma_bench_miner import CONFINE, READ, TIMEOUT


class ForwardingCompressor:
    """Runs a server that takes the agent's calls, and sends its own to the meter."""

    name = _options.COMPRESSOR
    summary = "Runs a forwarding proxy between the agent and the metering proxy."
    options = (_options.PROXY, _options.START_TIMEOUT, TIMEOUT, READ, CONFINE)

    def miners(self, settings: Settings) -> Sequence[Miner]:
        from soma_bench_forwarding._naming import named_proxies

        return named_proxies(settings)

    def describe(self, miner: Miner, settings: Settings) -> MinerInputs:
        from soma_bench_forwarding._program import Program

        return Program.of(miner, settings).describe()

    def open(self, miner: Miner, context: Context) -> AbstractContextManager[ForwardingSidecar]:
        from soma_bench_forwarding._sidecar import open_sidecar

        return open_sidecar(miner, context)


@hookimpl
def soma_bench_compressors() -> Iterable[Compressor]:
    """Forwarding proxies."""
    return [ForwardingCompressor()]
