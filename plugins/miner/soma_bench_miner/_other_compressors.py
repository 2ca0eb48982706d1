"""Checking the miner of another compressor, as far as its sidecar lets us see."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from soma_bench import (
    CompressorSession,
    Context,
    ForwardingSidecar,
    Message,
    Miner,
    MinerError,
    ModelRequest,
    ServiceUse,
    Sidecar,
    UsageError,
    asks_for_services,
    service_use_of,
)
from soma_bench.recording import PrefixTracker
from soma_bench_miner._exchange import EntryPoint, Exchange
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._sidecar.session import checked_answer, unbinds_reasoning
from soma_bench_miner._sidecar.structure import StructureCheck


class OtherSidecar:
    """A `CheckedSidecar`. `probe` opens the real one, which lasts as long as `stack`."""

    _sidecar: Sidecar

    def __init__(self, miner: Miner, context: Context, stack: ExitStack) -> None:
        self._miner = miner
        self._context = context
        self._stack = stack
        self.service_use = ServiceUse()

    def probe(self) -> EntryPoint:
        """Its entry point has no name that we know."""
        compressor = self._context.registry.compressor_of(self._miner, self._context.settings)
        try:
            sidecar = self._stack.enter_context(compressor.open(self._miner, self._context))
        except (UsageError, MinerError) as error:
            raise MinerFault("load", f"does not load: {error}") from None
        if isinstance(sidecar, ForwardingSidecar):
            raise UsageError(f"{self._miner.name} is a forwarding proxy, and takes no messages.")
        self._sidecar = sidecar
        self.service_use = service_use_of(sidecar)
        return EntryPoint("", asks_for_services(sidecar))

    @contextmanager
    def session(self, folder: Path) -> Iterator[OtherSession]:
        """Fresh miner state, with its log in `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            yield OtherSession(lambda: self._sidecar.session(folder), stack)


class OtherSession:
    """A `CheckedSession`, whose answers are judged as our own miners' are."""

    def __init__(
        self,
        open_session: Callable[[], AbstractContextManager[CompressorSession]],
        stack: ExitStack,
    ) -> None:
        self._open_session = open_session
        self._stack = stack
        self.start()

    def start(self) -> None:
        """Open a session of the compressor's, in place of any earlier one."""
        self._stack.close()
        self._session = self._stack.enter_context(self._open_session())
        self.metadata = self._session.metadata
        self._prefixes = PrefixTracker()
        self._structure = StructureCheck()

    def compress(self, request: ModelRequest) -> list[Message]:
        """The messages to send, or `MinerFault`."""
        return self.exchange(request).returned

    def exchange(self, request: ModelRequest) -> Exchange:
        """Make one call, and check its answer."""
        asked = request.restore(request.messages)
        try:
            returned = self._session.compress(request)
        except MinerError as error:
            raise MinerFault("exception", f"failed: {error}") from None
        sent = checked_answer(request, asked, returned, self._structure)
        prefix_break = self._prefixes.follow(asked, sent)
        unbinds = unbinds_reasoning(sent, prefix_break)
        return Exchange(request.messages, returned, sent, prefix_break, unbinds)
