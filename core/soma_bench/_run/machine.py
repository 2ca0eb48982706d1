"""What the attempts on one machine share: its sandboxes, proxy, agents and sidecars."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import evolve

from soma_bench import options
from soma_bench._model.errors import SomaBenchError
from soma_bench._model.protocols import Agent, Ledger, Sandboxes, Sidecar
from soma_bench._model.sandbox import Sandbox
from soma_bench._model.tasks import Arm, Environment, Task
from soma_bench._model.work import Context
from soma_bench._run.controls import Controls

if TYPE_CHECKING:
    from soma_bench._proxy.server import Proxy

T = TypeVar("T")


class Machine:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self.context = context
        self.ledger = ledger
        self.controls = Controls()
        self._stack = contextlib.ExitStack()
        self._opened: dict[Hashable, Any] = {}
        self._opening = threading.RLock()
        self._remover = ThreadPoolExecutor(4, "soma-remove")
        self._removals: set[Future[None]] = set()
        self._removal_slots = threading.Semaphore(8)

    def open(self) -> None:
        self._open_sandboxes(self.context.settings[options.SANDBOX])

    def close(self) -> None:
        with self._stack:
            self._remover.shutdown()

    def context_of(self, arm: Arm) -> Context:
        return evolve(self.context, settings=self.context.settings.replace(**arm.options))

    @property
    def sandboxes(self) -> Sandboxes:
        """The run's own provider."""
        return self._open_sandboxes(self.context.settings[options.SANDBOX])

    def sandboxes_of(self, arm: Arm) -> Sandboxes:
        return self._open_sandboxes(self.context_of(arm).settings[options.SANDBOX])

    def agent(self, arm: Arm) -> Agent:
        """Arms that differ only in their miner share one agent."""
        backend = self.context.registry.backends[arm.backend]
        key = ("agent", arm.backend, repr(sorted(arm.options.items())))
        return self._once(key, lambda: backend.open(self.context_of(arm), self.sandboxes_of(arm)))

    def agent_version(self, arm: Arm) -> str:
        def look_up() -> contextlib.nullcontext[str]:
            backend = self.context.registry.backends[arm.backend]
            described = backend.describe(self.context_of(arm).settings)
            return contextlib.nullcontext(str(described.get("version") or "unknown"))

        return self._once(("version", arm.name), look_up)

    def sidecar(self, arm: Arm) -> Sidecar | None:
        if (miner := arm.miner) is None:
            return None
        context = self.context_of(arm)
        compressor = context.registry.compressors[context.settings[options.COMPRESSOR]]
        return self._once(("sidecar", arm.name), lambda: compressor.open(miner, context))

    def proxy(self) -> Proxy:
        from soma_bench._proxy.server import Proxy

        return self._once("proxy", lambda: Proxy(self.context.settings[options.PROXY_LISTEN]))

    def fetch(self, task: Task, arm: Arm | None = None) -> None:
        sandboxes = self.sandboxes_of(arm) if arm else self.sandboxes
        sandboxes.fetch(task.environment)
        if task.grading.environment and self.context.settings[options.GRADE]:
            sandboxes.fetch(task.grading.environment)

    def discard_later(self, arm: Arm, environment: Environment) -> None:
        """In the background, after the sandboxes that may use it have gone."""
        earlier = self._removals.copy()

        def discard() -> None:
            wait(earlier)
            self.sandboxes_of(arm).discard(environment)

        self._remover.submit(discard)

    def remove(self, sandbox: Sandbox) -> None:
        """In the background, since removing a container takes as long as starting the next.

        It waits while many are still going, so that they cannot pile up.
        """
        self._removal_slots.acquire()
        self.remove_at_once(sandbox).add_done_callback(lambda _: self._removal_slots.release())

    def remove_at_once(self, sandbox: Sandbox) -> Future[None]:
        """Never waits, so a `Stop` may call it."""

        def close() -> None:
            try:
                sandbox.close()
            except SomaBenchError as error:
                self.context.notify(
                    f"Could not remove {sandbox.id}; run `soma-bench clean`: {error}"
                )

        removal = self._remover.submit(close)
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)
        return removal

    def finish_removals(self) -> None:
        for removal in self._removals.copy():
            removal.exception()

    def _open_sandboxes(self, name: str) -> Sandboxes:
        @contextlib.contextmanager
        def opened() -> Iterator[Sandboxes]:
            with self.context.registry.sandboxes[name].open(self.context) as sandboxes:
                if removed := sandboxes.clean():
                    self.context.notify(f"Removed {len(removed)} leftovers of runs that had died")
                yield sandboxes

        return self._once(("sandboxes", name), opened)

    def _once(self, key: Hashable, opener: Callable[[], contextlib.AbstractContextManager[T]]) -> T:
        if key not in self._opened:
            with self._opening:
                if key not in self._opened:
                    self._opened[key] = self._stack.enter_context(opener())
        opened: T = self._opened[key]
        return opened
