"""The sidecar of one arm, which starts its proxy afresh for each attempt."""

from __future__ import annotations

import functools
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from attrs import field, frozen

from soma_bench import (
    Context,
    InfrastructureError,
    MeterAccess,
    Miner,
    MinerError,
    Stop,
    UsageError,
    files,
    log_to,
)
from soma_bench import options as core
from soma_bench.redaction import Redactor
from soma_bench_forwarding import _options
from soma_bench_forwarding._command import PORT
from soma_bench_forwarding._idle_meter import idle_meter
from soma_bench_forwarding._lookups import refusing_lookups
from soma_bench_forwarding._ports import LOOPBACK, claimed_port
from soma_bench_forwarding._process import ProxyProcess
from soma_bench_forwarding._program import Program
from soma_bench_forwarding._relay import relaying
from soma_bench_forwarding._running import RunningProxy
from soma_bench_forwarding._secrets import redactor_of
from soma_bench_forwarding._surroundings import TRUST_IT, Surroundings
from soma_bench_miner import LOG_KEY, TIMEOUT

_LOG = "compression-service.log"
_POLL_SECONDS = 0.02


class NoNamespaces(InfrastructureError):
    """The keeper did not get as far as starting the proxy."""


@contextmanager
def open_sidecar(miner: Miner, context: Context) -> Iterator[ProxySidecar]:
    """The proxy is started once, so that one that never listens is refused before any spending."""
    program = Program.of(miner, context.settings)
    settings = context.settings
    sidecar = ProxySidecar(
        Surroundings.of(program, context),
        redactor_of(program.command),
        settings[_options.START_TIMEOUT],
        # Its default is the competition's limit, to which no proxy is held.
        settings[TIMEOUT] if settings.origin(TIMEOUT) else None,
        lambda text: context.warn(f"{miner.name}: {text}"),
    )
    with (
        tempfile.TemporaryDirectory(prefix="soma-proxy-") as folder,
        idle_meter(settings[core.MODEL]) as meter,
    ):
        try:
            with sidecar.forwarder(Path(folder), meter, context.stop):
                pass
        except MinerError as error:
            raise UsageError(str(error), where=miner.origin) from None
        except NoNamespaces as error:
            raise UsageError(
                str(error),
                remedy="It needs user namespaces, which Ubuntu's AppArmor settings and a "
                f"container's default profile forbid. Allow them. {TRUST_IT}",
            ) from None
    yield sidecar


@frozen
class ProxySidecar:
    """No state passes from one attempt to another: each has its own processes and folders."""

    surroundings: Surroundings
    redactor: Redactor = field(repr=False)
    start_timeout: float
    call_timeout: float | None
    warn: Callable[[str], None]
    _warned: set[str] = field(factory=set, init=False)

    @contextmanager
    def forwarder(self, folder: Path, meter: MeterAccess, stop: Stop) -> Iterator[RunningProxy]:
        is_confined = self.surroundings.readable is not None
        with ExitStack() as stack:
            port = stack.enter_context(claimed_port())
            own_folder = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="soma-proxy-", ignore_cleanup_errors=True)
            )
            stack.callback(self._redact, folder / _LOG)
            process = ProxyProcess(stack.enter_context(log_to(folder / _LOG)))
            stack.callback(process.close)
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0)))
            proxy = RunningProxy(
                listener.getsockname()[1],
                {LOG_KEY: str(folder / _LOG)},
                process,
                self.redactor,
                is_confined,
                self.call_timeout,
            )
            launch = self.surroundings.launch(Path(own_folder).resolve(), port, meter)
            with stop.calling(process.begin_to_end):
                try:
                    process.prepare(launch)
                    if is_confined:
                        stack.enter_context(_serving_its_network(proxy, meter.port))
                    process.start()
                except OSError as error:
                    process.close()
                    _raise_if_stopped(stop)
                    verb = "confine" if is_confined else "start"
                    cause = proxy.last_lines or error.strerror
                    raise NoNamespaces(f"This machine cannot {verb} a proxy ({cause}).") from None
                self._wait_for(proxy, port, stop)
            stack.enter_context(relaying(listener, functools.partial(process.connect, port)))
            yield proxy
        # Each row has its own copy, so the terminal needs only one.
        for warning in set(proxy.warnings) - self._warned:
            self._warned.add(warning)
            self.warn(warning)

    def _wait_for(self, proxy: RunningProxy, port: int, stop: Stop) -> None:
        deadline = time.monotonic() + self.start_timeout
        while time.monotonic() < deadline:
            with suppress(OSError), proxy.process.connect(port):
                return
            has_ended = proxy.process.has_ended.wait(_POLL_SECONDS)
            _raise_if_stopped(stop)
            if has_ended:
                cause = f"{proxy.process.ending} before it listened."
                if proxy.process.has_succeeded:
                    cause += " It must stay in the foreground."
                raise MinerError(proxy.explained(cause))
        raise MinerError(
            proxy.explained(
                f"did not listen on {PORT} within {self.start_timeout:g} s. If it is only slow, "
                f"raise {_options.START_TIMEOUT.flag}."
            )
        )

    def _redact(self, log: Path) -> None:
        """The run knows only the secrets in its own variables."""
        content = log.read_bytes() if log.is_file() else b""
        if (redacted := self.redactor.data(content)) != content:
            files.write_atomically(log, redacted, private=True)


@contextmanager
def _serving_its_network(proxy: RunningProxy, meter_port: int) -> Iterator[None]:
    """In the proxy's own network, the meter's port is the only one that leads anywhere."""
    meter = (LOOPBACK, meter_port)
    with proxy.process.new_socket() as listener:
        listener.bind(meter)
        listener.listen(socket.SOMAXCONN)
        with (
            relaying(listener, lambda: socket.create_connection(meter)),
            refusing_lookups(proxy.process.new_socket(kind=socket.SOCK_DGRAM), proxy.refused_hosts),
        ):
            yield


def _raise_if_stopped(stop: Stop) -> None:
    if stop.is_set():
        raise InfrastructureError("The run was stopped while a proxy was starting.")
