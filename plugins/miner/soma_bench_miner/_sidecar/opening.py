"""The sidecar of one arm: a miner and the runtime that its sessions start in."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import Context, Miner, ServiceUse, Sink, UsageError, files, log_to
from soma_bench_miner import _contract, _options
from soma_bench_miner._exchange import LOG_KEY, EntryPoint
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._project import Project
from soma_bench_miner._sidecar.child import PROJECT, WITHHELD
from soma_bench_miner._sidecar.dependencies import Dependencies
from soma_bench_miner._sidecar.loaded import LoadedMiner, NoPython
from soma_bench_miner._sidecar.pipe import Pipe, Runtime
from soma_bench_miner._sidecar.runtimes import open_runtime
from soma_bench_miner._sidecar.session import MinerSession

_LOG = "compression-service.log"
_PYTHON_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def open_sidecar(miner: Miner, context: Context) -> Iterator[MinerSidecar]:
    """The sidecar for a run. A miner that does not load is refused before any spending."""
    with open_unloaded(miner, context) as sidecar:
        try:
            entry_point = sidecar.probe()
        except MinerFault as fault:
            raise UsageError(f"The miner {miner.origin} {fault.cause}") from None
        yield evolve(sidecar, asks_for_services=entry_point.asks_for_services)


@contextmanager
def open_unloaded(miner: Miner, context: Context) -> Iterator[MinerSidecar]:
    """The sidecar, without trying whether the miner loads."""
    needs = Dependencies.of(miner, context.settings)
    env = {**_PYTHON_SETTINGS, **needs.variables, WITHHELD: files.dumps(needs.withheld).decode()}
    if isinstance(miner, Project):
        env[PROJECT] = files.dumps(miner.how_to_import).decode()
    with open_runtime(miner, needs.helpers, context) as runtime:
        yield MinerSidecar(miner, runtime, context, env, service_use=needs.services)


@frozen
class MinerSidecar:
    """Starts a child for each attempt, so that no state passes from one to another."""

    miner: Miner
    runtime: Runtime
    context: Context
    env: dict[str, str] = field(repr=False)
    asks_for_services: bool = False
    service_use: ServiceUse = field(factory=ServiceUse)
    _has_warned: threading.Event = field(factory=threading.Event, init=False)

    def for_checking(self, hash_seed: int) -> MinerSidecar:
        """The same miner under this seed of `hash`, with its warnings left to the caller."""
        sidecar = evolve(self, env=self.env | {"PYTHONHASHSEED": str(hash_seed)})
        sidecar._has_warned.set()
        return sidecar

    def probe(self) -> EntryPoint:
        """Load the miner once."""
        session = MinerSession(self._start_child, lambda chunk: None, self._warn_once)
        try:
            with self.context.stop.calling(session.abort):
                return session.start().entry_point
        except MinerFault as fault:
            raise MinerFault(fault.rule, fault.cause + _package_hint(fault.cause)) from None
        except NoPython as error:
            raise UsageError(str(error), remedy=self.runtime.remedy) from None
        finally:
            session.close()

    @contextmanager
    def session(self, folder: Path) -> Iterator[MinerSession]:
        with ExitStack() as stack:
            log = stack.enter_context(log_to(folder / _LOG))
            session = MinerSession(self._start_child, log, self._warn_once)
            session.metadata[LOG_KEY] = str(folder / _LOG)
            stack.callback(session.close)
            stack.enter_context(self.context.stop.calling(session.abort))
            with suppress(MinerFault):  # the first call tries again, and reports it
                session.start()
            yield session

    def _start_child(self, log: Sink) -> LoadedMiner:
        timeout = self.context.settings[_options.TIMEOUT]
        return LoadedMiner(Pipe(self.runtime, self.env, log), self.miner, timeout)

    def _warn_once(self, warning: str) -> None:
        """Each row has its own copy, so the terminal needs only one."""
        if not self._has_warned.is_set():
            self._has_warned.set()
            self.context.warn(warning)


def _package_hint(cause: str) -> str:
    if not any(f"No module named '{name}'" in cause for name in _contract.MODULES):
        return ""
    return (
        "\nThe SOMA network has this package. Install it here, or use "
        f"{_options.PYTHON.flag}, or {_options.RUNTIME.flag} container with its default image."
    )
