"""An attempt's miner: its session and services while the agent runs, and its part of the row."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.capabilities import (
    asks_for_services,
    sandbox_facts_of,
    service_use_of,
    warnings_of,
)
from soma_bench._model.protocols import Sidecar
from soma_bench._model.tasks import Miner
from soma_bench._model.work import Context, Wire
from soma_bench._proxy.account import Account
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.outcome import Outcome
from soma_bench._run.draft import Draft
from soma_bench._run.service_account import ServiceAccount
from soma_bench.layout import AttemptFolder
from soma_bench.miner_services import RULES

if TYPE_CHECKING:
    from soma_bench._proxy.server import Proxy


class MinerPhase:
    """One session of one miner."""

    def __init__(
        self, miner: Miner, sidecar: Sidecar, context: Context, folder: AttemptFolder
    ) -> None:
        self._miner = miner
        self._sidecar = sidecar
        self._context = context
        self._settings = context.settings
        self._folder = folder
        self._stage: MinerStage | None = None
        self._services: ServiceAccount | None = None
        self._metadata: dict[str, Any] = {}
        self._sessions_warnings: Sequence[str] = ()
        self._sandbox: Mapping[str, Any] = {}

    @contextlib.contextmanager
    def running(
        self,
        account: Account,
        proxy: Proxy,
        prompt: str,
        view_refusal: Callable[[Wire], str | None],
    ) -> Iterator[MinerStage]:
        """The stage that the proxy is to pass the agent's calls through."""
        with contextlib.ExitStack() as stack:
            session = stack.enter_context(self._sidecar.session(self._folder.path))
            if asks_for_services(self._sidecar) and self._settings[options.SERVICES]:
                self._services = ServiceAccount(self._context, account, proxy)
                stack.callback(self._services.close)
            self._stage = MinerStage(
                self._miner.name,
                session,
                protect=self._settings[options.PROTECT],
                view=self._settings[options.MINER_VIEW],
                prompt=prompt,
                view_refusal=view_refusal,
                passes_through=self._settings[options.ON_MINER_ERROR] == "passthrough",
                services=self._services,
            )
            try:
                yield self._stage
            finally:
                self._metadata.update(session.metadata)
                self._sessions_warnings = warnings_of(session)
                self._sandbox = sandbox_facts_of(session)

    def with_own_waits(self, agents: Outcome) -> Outcome:
        """The agent's outcome, with the provider's delays to the calls that its miner made."""
        own = self._services.models_outcome() if self._services else Outcome()
        return evolve(
            agents,
            retries=agents.retries + own.retries,
            longest_abandoned=max(agents.longest_abandoned, own.longest_abandoned),
            last_call_abandoned=agents.last_call_abandoned or own.last_call_abandoned,
        )

    def record_in(self, draft: Draft) -> None:
        """Add what the miner did, if its session began."""
        if self._stage is None:
            return
        draft.set(compression=self._stage.stats)
        if self._sandbox:
            draft.note(miner_sandbox=self._sandbox)
        if self._metadata:
            compressor = self._context.registry.compressor_of(self._miner, self._settings)
            draft.add_from(f"the compressor {compressor.name!r}", self._metadata)
        draft.warn([*self._sessions_warnings, *_about_the_calls(self._stage)])
        if asks_for_services(self._sidecar):
            self._record_services(draft)

    def _record_services(self, draft: Draft) -> None:
        services, use = self._services, service_use_of(self._sidecar)
        missed = use.needed | use.optional
        if services:
            missed &= services.lacking.keys()
            draft.set(service_usage=services.usage(), miner_calls=services.models_outcome().calls)
            draft.note(service_errors=dict(services.tally.errors))
            if services.tally.unanswered:
                draft.note(services_unanswered=services.tally.unanswered)
            draft.warn(services.warnings())
            for name in sorted(missed):
                draft.warn([f"The miner ran without {RULES[name].title}: {services.lacking[name]}"])
        else:
            draft.note(services_withheld=True)
            draft.warn(["The miner declares `services`, and was offered none."])
        if missed:
            draft.note(services_not_offered=sorted(missed))


def _about_the_calls(miner: MinerStage) -> Iterator[str]:
    if miner.refusal:  # the row's failure says it all
        return
    if miner.stats.skipped:
        yield (
            f"The miner could not be shown {miner.stats.skipped} request(s), which had no list "
            "of messages. They were sent as they came."
        )
    elif not miner.was_called:
        yield "The miner never ran: the agent made no model call through the proxy."
    elif not miner.stats.calls:
        yield "The attempt ended while the miner was at work on its first call."
    if miner.stats.failed and miner.passes_through:
        yield (
            f"The miner failed {miner.stats.failed} time(s), and the original messages were "
            f"sent. First: {miner.first_error}"
        )
