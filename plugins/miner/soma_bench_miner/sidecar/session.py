"""The sidecar of one arm, and its session for one attempt."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench import Context, InfrastructureError, Miner, ModelRequest, UsageError, log_to
from soma_bench.recording import PrefixBreak, PrefixTracker
from soma_bench_miner import _options, contract
from soma_bench_miner.messages import Message, thinking
from soma_bench_miner.sidecar.child import WITHHELD
from soma_bench_miner.sidecar.dependencies import Dependencies
from soma_bench_miner.sidecar.faults import MinerFault
from soma_bench_miner.sidecar.pipe import NoPython, Pipe, Runtime, Sink
from soma_bench_miner.sidecar.runtimes import open_runtime
from soma_bench_miner.sidecar.structure import require_no_new_flaws
from soma_bench_miner.sidecar.worker import Worker

LOG = "compression-service.log"
SIGNED_THINKING = (
    "changed messages that come before signed reasoning, which some models answer with HTTP 400"
)
_ENV = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def open_sidecar(miner: Miner, context: Context) -> Iterator[MinerSidecar]:
    with unloaded_sidecar(miner, context) as sidecar:
        try:
            sidecar.probe()
        except MinerFault as fault:
            raise UsageError(f"The miner {miner.origin} {fault.cause}") from None
        yield sidecar


@contextmanager
def unloaded_sidecar(miner: Miner, context: Context) -> Iterator[MinerSidecar]:
    needs = Dependencies.of(miner, context.settings)
    env = {**needs.variables, WITHHELD: json.dumps(list(needs.withheld))}
    with open_runtime(miner, needs.helpers, context) as runtime:
        yield MinerSidecar(miner, runtime, context, env)


@frozen
class MinerSidecar:
    miner: Miner
    runtime: Runtime
    context: Context
    env: dict[str, str] = field(repr=False)
    warned: threading.Event = field(factory=threading.Event, init=False)

    def probe(self) -> str:
        """Load the miner once, and name its entry point."""
        session = Session(self, lambda chunk: None, {})
        try:
            with self.context.stop.calling(session.abort):
                return session.start().entry_point
        except MinerFault as fault:
            raise MinerFault(fault.rule, fault.cause + _package_hint(fault.cause)) from None
        except NoPython as error:
            raise UsageError(f"{error}\n{self.runtime.remedy}") from None
        finally:
            session.close()

    @contextmanager
    def session(self, folder: Path) -> Iterator[Session]:
        with ExitStack() as stack:
            log = stack.enter_context(log_to(folder / LOG))
            session = Session(self, log, {"compression-service_log": str(folder / LOG)})
            stack.callback(session.close)
            stack.enter_context(self.context.stop.calling(session.abort))
            with suppress(MinerFault):  # the first call tries again, and reports it
                session.start()
            yield session


def _package_hint(cause: str) -> str:
    if not any(f"No module named '{name}'" in cause for name in contract.MODULES):
        return ""
    return (
        "\nThe network's runtime has this package. Install it here, or use "
        f"{_options.PYTHON.flag}, or {_options.RUNTIME.flag} container with its default image."
    )


@frozen
class Exchange:
    """One call, stage by stage."""

    shown: list[Message]
    returned: list[Message]
    sent: list[Message]
    prefix_break: PrefixBreak | None


class Session:
    def __init__(self, sidecar: MinerSidecar, log: Sink, metadata: dict[str, Any]) -> None:
        self.metadata = metadata
        self.warnings: tuple[str, ...] = ()
        self._sidecar = sidecar
        self._log = _Log(log)
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._ended = False
        self._calls = 0
        self._prefixes = PrefixTracker()

    def compress(self, request: ModelRequest) -> list[Message]:
        return self.exchange(request).returned

    def exchange(self, request: ModelRequest) -> Exchange:
        self._calls += 1
        shown, whole = request.messages, request.restore(request.messages)
        facts: dict[str, Any] = {"call": self._calls, "path": request.path, "ok": False}
        facts["messages_in"] = len(shown)
        started = time.perf_counter()
        try:
            worker = self._worker if self._worker and self._worker.usable else self.start()
            returned = worker.call(shown, request.path)
            sent = request.restore(returned)
            if changed := sent != whole:
                require_no_new_flaws(request.wire, whole, sent)
            facts |= {"ok": True, "messages_out": len(returned), "changed": changed}
        except MinerFault as fault:
            facts["error"] = str(fault)
            raise
        finally:
            facts["duration_ms"] = round(1000 * (time.perf_counter() - started), 3)
            self._log.line(f"[compression-service][compressor.exec] {json.dumps(facts)}")
        broken = self._prefixes.follow(whole, sent)
        if broken and unbinds_thinking(sent, broken):
            self._warn(f"The miner {self._sidecar.miner.name} {SIGNED_THINKING}.")
        return Exchange(shown, returned, sent, broken)

    def start(self) -> Worker:
        """Load the miner in a fresh child, in place of any earlier one."""
        sidecar = self._sidecar
        with self._lock:
            if self._ended:
                raise InfrastructureError("The miner's session has ended.", retryable=False)
            if self._worker:
                self._worker.pipe.close()
            pipe = Pipe(sidecar.runtime, _ENV | sidecar.env, self._log.write)
            if pipe.facts:
                self.metadata["miner_sandbox"] = dict(pipe.facts)
            timeout = sidecar.context.settings[_options.TIMEOUT]
            worker = self._worker = Worker(pipe, sidecar.miner, timeout)
        if self._ended:
            pipe.abort()
        worker.load()
        return worker

    def abort(self) -> None:
        self._ended = True
        if self._worker:
            self._worker.pipe.abort()

    def close(self) -> None:
        self.abort()
        with self._lock:
            if self._worker:
                self._worker.pipe.close()
        self._log.close()

    def _warn(self, warning: str) -> None:
        self.warnings = (warning,)
        if not self._sidecar.warned.is_set():
            self._sidecar.warned.set()
            self._sidecar.context.notify(warning)


def unbinds_thinking(sent: list[Message], broken: PrefixBreak) -> bool:
    """Whether signed reasoning now follows other messages than those that it was written for."""
    return any(map(thinking, sent[broken.message + 1 :]))


class _Log:
    """Joins what the miner prints with our own lines, which always start a line."""

    def __init__(self, sink: Sink) -> None:
        self._sink: Sink | None = sink
        self._lock = threading.RLock()
        self._mid_line = False

    def write(self, chunk: bytes) -> None:
        with self._lock:
            if self._sink and chunk:
                self._sink(chunk)
                self._mid_line = not chunk.endswith(b"\n")

    def line(self, text: str) -> None:
        with self._lock:
            self.write(b"\n" * self._mid_line + text.encode() + b"\n")

    def close(self) -> None:
        with self._lock:
            self._sink = None
