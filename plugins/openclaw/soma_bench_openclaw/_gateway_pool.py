"""Keeping a gateway ready, and replacing one that has died or is used up."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import evolve

from soma_bench import Context, Environment, InfrastructureError, Sandboxes, SandboxSpec, UsageError
from soma_bench.agent_inputs import read_additions
from soma_bench_openclaw._gateway import Gateway
from soma_bench_openclaw._install import Installation
from soma_bench_openclaw._options import GATEWAY_IMAGE, VERSION
from soma_bench_openclaw._peer import CallFailed, PeerEnded
from soma_bench_openclaw._settings import plugin_faults
from soma_bench_openclaw._setup import Setup

AGENTS = 40
"""About how many attempts a gateway serves. It keeps some memory for each agent that it has run."""

_START_TRIES = 4  # on a busy machine, `openclaw gateway run` may miss a 5 s deadline of its own
_INVALID_CONFIG = re.compile(r"(invalid config|config (is )?invalid).{0,400}", re.I | re.S)


class GatewayPool:
    """Keeps one gateway ready. A used-up one finishes its attempts beside its successor."""

    def __init__(
        self, context: Context, sandboxes: Sandboxes, setup: Setup, installation: Installation
    ) -> None:
        self.started = 0
        """How many gateways have got ready."""
        self.compaction = True
        """Whether OpenClaw summarises ahead of need. A context engine may claim that job."""
        self._context = context
        self._sandboxes = sandboxes
        self._setup = setup
        self._additions = read_additions(context.settings)
        self._mounts = tuple(installation.mounts)
        if self._additions.settings or self._additions.mcp_servers:  # they may name these files
            self._mounts += self._additions.mounts
        self._open: list[Gateway] = []
        """The last is the current one."""
        self._lock = threading.Lock()
        self._starting = threading.Lock()

    def prepare(self, environment: Environment) -> None:
        """Leave an agent for each attempt that may be between its `prepare` and its start."""
        with self._starting:
            with self._lock:
                if self._current(spare=self._setup.concurrency):
                    return
            self._close_finished()
            gateway = self._start(environment)
            with self._lock:
                self._open.append(gateway)
                self.started += 1
        self._close_finished()

    @contextmanager
    def agent(self) -> Iterator[tuple[Gateway, str]]:
        """An agent that has never run, and its gateway."""
        with self._lock:
            gateway = self._current(spare=0)
            if gateway is None:
                raise InfrastructureError("OpenClaw's gateway died before the agent could start.")
            name = gateway.unused.pop()
            gateway.attempts[name] = {}
        try:
            yield gateway, name
        finally:
            with self._lock:
                del gateway.attempts[name]
            self._close_finished()

    def close(self) -> None:
        """Stop every gateway, also one that is just starting."""
        with self._starting:
            while self._open:
                self._open.pop().close()

    def _current(self, spare: int) -> Gateway | None:
        """The newest, if it is alive and has more than `spare` agents left."""
        if not self._open:
            return None
        newest = self._open[-1]
        if newest.alive and len(newest.unused) > spare:
            return newest
        return None

    def _close_finished(self) -> None:
        with self._lock:
            current = self._current(spare=0)
            idle = [each for each in self._open if each is not current and not each.attempts]
            self._open = [each for each in self._open if each not in idle]
        for gateway in idle:
            gateway.close()

    def _start(self, environment: Environment) -> Gateway:
        self._context.notify("Starting OpenClaw's gateway, which can take a minute")
        concurrency = self._setup.concurrency
        roomy = evolve(environment, memory=f"{6 + concurrency // 4}g", cpus=4 + concurrency // 8)
        spec = SandboxSpec(
            environment=roomy, role="gateway", serves_all_attempts=True, mounts=self._mounts
        )
        tries_left = _START_TRIES
        while True:
            gateway = Gateway(self._context, self._sandboxes, spec, self._agents())
            try:
                gateway.boot(self._setup, compaction=self.compaction)
                self._refuse_failed_plugins(gateway)
            except (PeerEnded, CallFailed) as error:
                gateway.close()
                self._refuse_bad_settings(gateway)
                failure = self._explain(str(error), gateway)
                tries_left -= 1
                if not tries_left or not failure.retryable or self._context.stop.is_set():
                    raise failure from None
                self._context.notify(f"The gateway did not start; trying again. See {gateway.log}.")
            except BaseException:
                gateway.close()
                raise
            else:
                return gateway

    def _agents(self) -> int:
        """Each one slows the start, so a small run gets only enough for a retry of each attempt."""
        attempts = AGENTS
        if self._context.attempts is not None:
            attempts = min(AGENTS, 2 * self._context.attempts)
        return attempts + 2 * self._setup.concurrency

    def _refuse_bad_settings(self, gateway: Gateway) -> None:
        if not (self._additions.settings or self._additions.mcp_servers):
            return
        log = gateway.log.read_text(errors="replace") if gateway.log.is_file() else ""
        if found := _INVALID_CONFIG.search(log):
            complaint = " ".join(found[0].partition('Run "openclaw')[0].split())
            raise UsageError(f"OpenClaw refuses the settings or MCP servers: {complaint}")

    def _refuse_failed_plugins(self, gateway: Gateway) -> None:
        """OpenClaw would go on without one, and the arm would be a second baseline."""
        if "plugins" not in self._additions.settings:
            return
        if faults := plugin_faults(gateway.log.read_text(errors="replace")):
            raise UsageError("\n".join(faults))

    def _explain(self, cause: str, gateway: Gateway) -> InfrastructureError:
        message = f"OpenClaw's gateway did not start ({cause}). See {gateway.log}."
        if gateway.log.is_file() and b"state lease heartbeat" in gateway.log.read_bytes():
            return InfrastructureError(f"{message} The machine is too busy; give it more CPU.")
        if self._setup.version != VERSION.default:
            message += f" Only {VERSION.flag} {VERSION.default} is known to work."
        # The loader exits with 1 over an old glibc, and a shell with 126 or 127.
        node_did_not_run = cause.startswith(("exit code 1:", "exit code 12"))
        if node_did_not_run and "[supervisor]" not in cause:
            remedy = f"Name an image with bash and glibc 2.28 or later in {GATEWAY_IMAGE.flag}."
            return InfrastructureError(f"{message} {remedy}", retryable=False)
        return InfrastructureError(message)
