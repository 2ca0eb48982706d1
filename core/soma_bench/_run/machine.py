"""What the attempts on one machine share: its sandboxes, proxy, agents and sidecars."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import evolve

from soma_bench import options, protection
from soma_bench._errors import SomaBenchError
from soma_bench._model.capabilities import miner_path
from soma_bench._model.forwarding import ForwardingSidecar
from soma_bench._model.option import Role
from soma_bench._model.protocols import Agent, Ledger, Sandboxes, Sidecar
from soma_bench._model.sandbox import Mount, Sandbox
from soma_bench._model.tasks import Arm, Environment, Task
from soma_bench._model.work import Context, Wire
from soma_bench._run.controls import Controls
from soma_bench.agent_inputs import read_additions
from soma_bench.miner_services import RULES, lacking

if TYPE_CHECKING:
    from soma_bench._proxy.server import Proxy

T = TypeVar("T")


class Machine:
    """Opens each shared thing on first use, and closes them all at the end."""

    def __init__(self, context: Context, ledger: Ledger) -> None:
        self.context = context
        self.ledger = ledger
        self.controls = Controls()
        self.last_mounts: dict[str, tuple[Mount, ...]] = {}
        """What `prepare_agent` last gave for each arm, by its name."""
        self.last_prepared: dict[str, Environment] = {}
        """For each role, the last whose sandbox was started from a prepared copy."""
        self._stack = contextlib.ExitStack()
        self._opened: dict[Hashable, Any] = {}
        self._opening = threading.RLock()
        self._remover = ThreadPoolExecutor(4, "soma-remove")
        self._removals: set[Future[None]] = set()
        self._removal_slots = threading.Semaphore(8)

    def open(self) -> None:
        """Reach the run's sandbox engine."""
        self.sandboxes_of(None)

    def close(self) -> None:
        """Wait for the removals, and then close all that was opened."""
        with self._stack:
            self._remover.shutdown()

    def context_of(self, arm: Arm) -> Context:
        """The run's context, with the arm's own options."""
        return evolve(self.context, settings=self.context.settings.replace(**arm.options))

    def sandboxes_of(self, arm: Arm | None) -> Sandboxes:
        """The arm's provider, or with None the run's own."""
        context = self.context_of(arm) if arm else self.context
        provider = context.registry.sandboxes.chosen(context.settings)

        @contextlib.contextmanager
        def opened() -> Iterator[Sandboxes]:
            with provider.open(self.context) as sandboxes:
                if removed := sandboxes.clean():
                    self.context.notify(f"Removed {len(removed)} leftovers of runs that had died")
                yield sandboxes

        return self._once(("sandboxes", provider.name), opened)

    def agent(self, arm: Arm) -> Agent:
        """Arms that differ only in their miner, or in its settings, share one agent."""
        backend = self.context.registry.backends[arm.backend]
        of_miner: set[str] = set()
        if arm.miner:
            compression = self.context.registry.options_with(Role.COMPRESSION)
            of_miner = {each.name for each in (options.MINER_ENV, *compression)}
            of_miner -= {each.name for each in backend.options}
        of_agent = sorted(item for item in arm.options.items() if item[0] not in of_miner)
        key = ("agent", arm.backend, repr(of_agent))
        return self._once(key, lambda: backend.open(self.context_of(arm), self.sandboxes_of(arm)))

    def prepare_agent(self, arm: Arm, task: Task) -> tuple[Mount, ...]:
        """Get the arm's agent ready for a task, and name all that its sandbox must mount."""
        mounts = tuple(self.agent(arm).prepare(task))
        mounts += read_additions(self.context_of(arm).settings).mounts
        self.last_mounts[arm.name] = mounts
        return mounts

    def agent_version(self, arm: Arm) -> str:
        """As the arm's backend describes it."""

        def look_up() -> contextlib.nullcontext[str]:
            backend = self.context.registry.backends[arm.backend]
            described = backend.describe(self.context_of(arm).settings)
            return contextlib.nullcontext(str(described.get("version") or "unknown"))

        return self._once(("version", arm.name), look_up)

    def sidecar(self, arm: Arm) -> Sidecar | ForwardingSidecar | None:
        """The arm's loaded miner, if it has one."""
        miner = arm.miner
        if miner is None:
            return None
        context = self.context_of(arm)
        compressor = context.registry.compressor_of(miner, context.settings)
        return self._once(("sidecar", arm.name), lambda: compressor.open(miner, context))

    def needs_chat_view(self, arm: Arm, wire: Wire) -> bool:
        """Whether the arm's miner would be shown this API's own form, and do nothing with it."""
        settings, sidecar = self.context_of(arm).settings, self.sidecar(arm)
        if sidecar is None:
            return False

        def probe() -> contextlib.nullcontext[bool]:
            offered = RULES.keys() - lacking(settings).keys() if settings[options.SERVICES] else ()
            offers = {name: RULES[name].offer for name in offered}
            path = miner_path(self.context.registry.backends[arm.backend])
            needs = protection.needs_chat_view(sidecar, wire, settings, offers, path)
            return contextlib.nullcontext(needs)

        return self._once(("view", arm.name, wire), probe)

    def proxy(self) -> Proxy:
        """This machine's one listener."""
        from soma_bench._proxy.server import Proxy

        return self._once("proxy", lambda: Proxy(self.context.settings[options.PROXY_LISTEN]))

    def fetch(self, task: Task, arm: Arm | None = None) -> None:
        """Pull or build the images that a task needs."""
        sandboxes = self.sandboxes_of(arm)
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
        """Wait until the sandboxes that are being removed have gone."""
        for removal in self._removals.copy():
            removal.exception()

    def _once(self, key: Hashable, opener: Callable[[], contextlib.AbstractContextManager[T]]) -> T:
        if key not in self._opened:
            with self._opening:
                if key not in self._opened:
                    self._opened[key] = self._stack.enter_context(opener())
        opened: T = self._opened[key]
        return opened
