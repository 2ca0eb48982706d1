"""An attempt's forwarder: its life between inlet and outlet, and its part of the row."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from attrs import asdict, evolve

from soma_bench import miner_model, options
from soma_bench._errors import MinerError
from soma_bench._model.capabilities import (
    last_lines_of,
    sandbox_facts_of,
    timeout_of,
    warnings_of,
)
from soma_bench._model.findings import Failure, Forwarding
from soma_bench._model.forwarding import Forwarder, ForwardingSidecar, MeterAccess
from soma_bench._model.tasks import Miner
from soma_bench._model.usage import ModelUsage, Usage
from soma_bench._model.work import Context
from soma_bench._proxy.forwarding.difference import Difference
from soma_bench._proxy.forwarding.inlet import Inlet
from soma_bench._proxy.forwarding.outlet import Outlet
from soma_bench._proxy.forwarding.pairing import Pairing
from soma_bench._proxy.miners_account import MinersAccount
from soma_bench._proxy.outcome import Held, Outcome
from soma_bench._proxy.pipeline import Pipeline
from soma_bench._proxy.translating import TranslationStage
from soma_bench._run.draft import Draft
from soma_bench._run.service_account import about_the_models_cost
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import Redactor

if TYPE_CHECKING:
    from soma_bench._proxy.server import Proxy


class ForwarderPhase:
    """One life of one forwarder."""

    def __init__(
        self, miner: Miner, sidecar: ForwardingSidecar, context: Context, folder: AttemptFolder
    ) -> None:
        self._miner = miner
        self._sidecar = sidecar
        self._context = context
        self._settings = context.settings
        self._folder = folder
        self._passes_through = self._settings[options.ON_MINER_ERROR] == "passthrough"
        self.may_go_on = True
        """False if it never started, and the agent must not either."""
        self._outlet: Outlet | None = None
        self._inlet: Inlet | None = None
        self._miners_outcome: Callable[[], Outcome] = Outcome
        self._start_seconds = 0.0
        self._crash: str | None = None
        self._log = ""
        self._metadata: Mapping[str, Any] = {}
        self._warnings: list[str] = []
        self._sandbox: Mapping[str, Any] = {}

    @contextlib.contextmanager
    def running(
        self, proxy: Proxy, pipeline: Pipeline, translation: TranslationStage | None
    ) -> Iterator[None]:
        """During the block, the agent's calls reach the pipeline only through the forwarder.

        `translation` is like the pipeline's, for calls to the miner's model.
        """
        pairing = Pairing(pipeline.books.account, self._miner.name)
        with contextlib.ExitStack() as stack:
            miners_model = stack.enter_context(self._miners_model(proxy, pipeline, translation))
            outlet = self._outlet = Outlet(pipeline, pairing, miners_model)
            port = stack.enter_context(proxy.listening(outlet.take))
            meter = MeterAccess(port=port, token=pipeline.token)
            began, timeout = time.monotonic(), self._settings[options.CALL_TIMEOUT]
            forwarder: Forwarder | str
            try:
                forwarder = stack.enter_context(self._started(meter))
                timeout = timeout_of(forwarder) or timeout
            except MinerError as error:
                forwarder = str(error)
                self._note_no_start(forwarder, pipeline)
            self._start_seconds = round(time.monotonic() - began, 3)
            self._inlet = Inlet(
                outlet, forwarder, timeout=timeout, passes_through=self._passes_through
            )
            with proxy.diverting(pipeline.token, self._inlet, self._context):
                yield

    def as_the_agent_saw(self, outcome: Outcome) -> Outcome:
        """The meter's outcome, with the agent's requests in place of the forwarder's."""
        if self._inlet is None or self._outlet is None:
            return outcome
        traffic, usage = self._inlet.traffic, outcome.usage
        if self._outlet.pairing.difference.forwarding.unmetered:
            usage += Usage.unknown(calls=0)
        own = self._miners_outcome()
        held = Held(seconds=self._inlet.held_seconds, log=self._crash or self._log)
        return evolve(
            outcome,
            usage=usage,
            retries=outcome.retries + own.retries,
            longest_abandoned=max(outcome.longest_abandoned, own.longest_abandoned),
            requests=traffic.requests,
            fallbacks=frozenset(traffic.fallbacks.changed),
            refused_routes=traffic.refused_routes.counts,
            turned_away=tuple(traffic.turned_away.counts),
            held_by_forwarder=held if held.seconds else None,
        )

    def record_in(self, draft: Draft) -> None:
        """Add what the forwarder did, if its start was tried."""
        if self._inlet is None or self._outlet is None:
            return
        difference = self._outlet.pairing.difference
        redactor = Redactor.of(self._context.registry, self._settings)
        figures = evolve(
            difference.forwarding,
            changed=redactor.keys(difference.forwarding.changed),
            refused=redactor.keys(self._outlet.refusals),
            unserved=self._inlet.unserved.counts,
            start_seconds=self._start_seconds,
        )
        draft.set(compression=difference.compression)
        draft.note(forwarder=asdict(figures))
        own = self._miners_outcome()
        if own.usage.calls:
            used = {miner_model.NAME: ModelUsage.of(own.usage)}
            draft.set(service_usage=used, miner_calls=own.calls)
            draft.warn(about_the_models_cost(own.usage))
        if self._sandbox:
            draft.note(miner_sandbox=self._sandbox)
        compressor = self._context.registry.compressor_of(self._miner, self._settings)
        draft.add_from(f"the compressor {compressor.name!r}", self._metadata)
        draft.warn([*self._warnings, *_about_the_calls(figures)])
        draft.warn(self._about_its_faults(difference))

    def _about_its_faults(self, difference: Difference) -> Iterator[str]:
        """Those that did not end the attempt."""
        failed = difference.compression.failed
        if failed and self._passes_through:
            yield (
                f"The forwarding proxy failed {failed} time(s), and the agent's requests were "
                f"sent without it. First: {difference.first_error}"
            )
        if self._crash and not failed:
            yield f"The forwarding proxy ended after its last answer. {self._crash}"

    @contextlib.contextmanager
    def _miners_model(
        self, proxy: Proxy, agents: Pipeline, translation: TranslationStage | None
    ) -> Iterator[Pipeline | None]:
        if not (self._settings[options.MINER_MODEL] and self._settings[options.SERVICES]):
            yield None
            return
        if self._settings[options.MINER_BASE_URL]:  # only the agent's endpoint is known to need it
            translation = None
        account = MinersAccount(agents.books.account)
        with proxy.serving(
            self._context, account.upstream, account, None, translation, None
        ) as own:
            self._miners_outcome = own.outcome
            yield own

    @contextlib.contextmanager
    def _started(self, meter: MeterAccess) -> Iterator[Forwarder]:
        with self._sidecar.forwarder(self._folder.path, meter, self._context.stop) as forwarder:
            try:
                yield forwarder
            finally:
                self._crash, self._log = forwarder.crash(), last_lines_of(forwarder)
                self._metadata = dict(forwarder.metadata)
                self._warnings += warnings_of(forwarder)
                self._sandbox = sandbox_facts_of(forwarder)

    def _note_no_start(self, cause: str, pipeline: Pipeline) -> None:
        if self._context.stop.is_set():  # the run was interrupted, which is not its fault
            self.may_go_on = False
        elif not self._passes_through:
            self.may_go_on = False
            books = pipeline.books
            books.tell(lambda: books.account.halt(Failure("miner", "run", cause)))


def _about_the_calls(figures: Forwarding) -> Iterator[str]:
    if figures.unmetered:
        yield (
            f"The forwarding proxy gave {figures.unmetered} answer(s) that did not come from the "
            "agent's model through the metering proxy, so the usage is unknown. Point it at the "
            "metering proxy for every API."
        )
    for what, count in figures.refused.items():
        yield f"The metering proxy refused the forwarding proxy {count} time(s): {what}."
