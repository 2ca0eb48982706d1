"""OpenClaw's gateway in a sandbox of its own, and its replacement when it dies or is used up."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from attrs import evolve

from soma_bench import Context, Environment, InfrastructureError, Sandboxes, SandboxSpec
from soma_bench.files import dumps, write_atomically
from soma_bench_openclaw._install import OPENCLAW, PACKAGE, Installation, node_argv, place_scripts
from soma_bench_openclaw._options import VERSION
from soma_bench_openclaw._peer import Gone, Handler, Peer, Refused, settled
from soma_bench_openclaw._setup import Setup
from soma_bench_openclaw._state import make_state_folder

AGENTS = 40
"""About how many attempts a gateway serves. It holds some 45 MB for each agent that it has run."""

_START_SECONDS = 600
_START_TRIES = 4  # on a busy machine it may miss a 5 s deadline of its own while starting
_CALLS = ("shell", "exec", "input", "cancel", "assemble")


class Gateway:
    def __init__(self, context: Context, sandboxes: Sandboxes, spec: SandboxSpec, agents: int):
        self.name = f"gateway-{os.urandom(4).hex()}"
        self.log = make_state_folder(context.folder) / f"{self.name}.log"
        suffix = self.name.removeprefix("gateway-")
        self.unused = [f"attempt-{suffix}-{number}" for number in range(agents, 0, -1)]
        self.attempts: dict[str, Mapping[str, Handler]] = {}
        """What answers each working agent's calls."""
        self.sandbox = sandboxes.start(spec)
        self._context = context
        self._exposed: dict[int, str] = {}
        self._lock = threading.Lock()
        try:
            self._home = place_scripts(self.sandbox)
        except BaseException:
            self.sandbox.close()
            raise
        argv = node_argv(self.sandbox, f"{self._home}/js/supervisor.mjs")
        handlers = {method: partial(self._route, method) for method in _CALLS}
        self.peer = Peer(self.sandbox, argv, self.log, handlers)

    @property
    def alive(self) -> bool:
        return not self.peer.ended.is_set()

    def boot(self, setup: Setup, *, compaction: bool) -> None:
        config = setup.config(self._home, self.unused, compaction=compaction)
        for path in (self.log.with_suffix(".json"), self.log.with_name("openclaw.json")):
            write_atomically(path, dumps(config, indent=True))
        entry = f"{self.sandbox.path(OPENCLAW)}/{PACKAGE}/openclaw.mjs"
        ready = self.peer.call("start", entry=entry, config=config)
        if not settled(ready, self._context.stop, _START_SECONDS):
            cause = "was stopped" if self._context.stop.is_set() else "did not get ready"
            raise InfrastructureError(f"OpenClaw's gateway {cause}. See {self.log}.")
        ready.result()

    def expose(self, port: int) -> str:
        with self._lock:
            if port not in self._exposed:
                self._exposed[port] = self.sandbox.expose(port)
            return self._exposed[port]

    def close(self) -> None:
        self.peer.close()
        self.sandbox.close()

    def _route(self, method: str, agent: str, **params: Any) -> Any:
        if handlers := self.attempts.get(agent):
            return handlers[method](**params)
        raise Refused("The attempt is over.")


class Gateways:
    """Keeps one gateway ready. A used-up one finishes its attempts beside its successor."""

    def __init__(
        self, context: Context, sandboxes: Sandboxes, setup: Setup, installation: Installation
    ) -> None:
        self.started = 0
        self.compaction = True
        self._context = context
        self._sandboxes = sandboxes
        self._setup = setup
        self._mounts = installation.mounts
        self._open: list[Gateway] = []
        """The last is the current one."""
        self._lock = threading.Lock()
        self._starting = threading.Lock()

    def prepare(self, place: Environment) -> None:
        """Leave an agent for each attempt that may be between its `prepare` and its start."""
        with self._starting:
            with self._lock:
                if self._current(spare=self._setup.concurrency):
                    return
            self._sweep()
            gateway = self._start(place)
            with self._lock:
                self._open.append(gateway)
                self.started += 1
        self._sweep()

    @contextmanager
    def agent(self) -> Iterator[tuple[Gateway, str]]:
        """An agent that has never run, and its gateway."""
        with self._lock:
            if not (gateway := self._current(spare=0)):
                raise InfrastructureError("OpenClaw's gateway died before the agent could start.")
            name = gateway.unused.pop()
            gateway.attempts[name] = {}
        try:
            yield gateway, name
        finally:
            with self._lock:
                del gateway.attempts[name]
            self._sweep()

    def close(self) -> None:
        with self._starting:
            while self._open:
                self._open.pop().close()

    def _current(self, spare: int) -> Gateway | None:
        last = self._open[-1] if self._open else None
        return last if last and last.alive and len(last.unused) > spare else None

    def _sweep(self) -> None:
        with self._lock:
            current = self._current(spare=0)
            idle = [each for each in self._open if each is not current and not each.attempts]
            self._open = [each for each in self._open if each not in idle]
        for gateway in idle:
            gateway.close()

    def _start(self, place: Environment) -> Gateway:
        self._context.notify("Starting OpenClaw's gateway")
        concurrency = self._setup.concurrency
        roomy = evolve(place, memory=f"{6 + concurrency // 4}g", cpus=4 + concurrency // 8)
        spec = SandboxSpec(
            environment=roomy, role="gateway", serves_all_attempts=True, mounts=self._mounts
        )
        tries = _START_TRIES
        while True:
            gateway = Gateway(self._context, self._sandboxes, spec, AGENTS + 2 * concurrency)
            try:
                gateway.boot(self._setup, compaction=self.compaction)
            except (Gone, Refused) as error:
                gateway.close()
                failure = self._explain(str(error), gateway)
                if not (tries := tries - 1) or not failure.retryable or self._context.stop.is_set():
                    raise failure from None
                self._context.notify(f"The gateway did not start; trying again. See {gateway.log}.")
            except BaseException:
                gateway.close()
                raise
            else:
                return gateway

    def _explain(self, cause: str, gateway: Gateway) -> InfrastructureError:
        message = f"OpenClaw's gateway did not start ({cause}). See {gateway.log}."
        if gateway.log.is_file() and b"state lease heartbeat" in gateway.log.read_bytes():
            return InfrastructureError(f"{message} The machine is too busy; give it more CPU.")
        if self._setup.version != VERSION.default:
            message += f" Only --openclaw-version {VERSION.default} is known to work."
        if "[supervisor]" not in cause and cause.startswith(("exit code 1:", "exit code 12")):
            remedy = "Name an image with bash and glibc 2.28 or later in --openclaw-gateway-image."
            return InfrastructureError(f"{message} {remedy}", retryable=False)
        return InfrastructureError(message)
