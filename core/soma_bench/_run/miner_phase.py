"""An attempt's miner: its session and services while the agent runs, and its part of the row."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from soma_bench import options
from soma_bench._model.capabilities import asks_for_services, sandbox_facts_of, warnings_of
from soma_bench._model.protocols import Sidecar
from soma_bench._model.tasks import Miner
from soma_bench._model.work import Context, Wire
from soma_bench._proxy.account import Account
from soma_bench._proxy.compression import MinerStage
from soma_bench._run.draft import Draft
from soma_bench._run.service_account import ServiceAccount
from soma_bench.layout import AttemptFolder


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
        self, account: Account, prompt: str, view_refusal: Callable[[Wire], str | None]
    ) -> Iterator[MinerStage]:
        """The stage that the proxy is to pass the agent's calls through."""
        with contextlib.ExitStack() as stack:
            session = stack.enter_context(self._sidecar.session(self._folder.path))
            if asks_for_services(self._sidecar) and self._settings[options.SERVICES]:
                self._services = ServiceAccount(self._settings, account, self._folder)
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
        if self._services:
            draft.set(service_usage=self._services.tally.by_service)
            draft.note(service_errors=dict(self._services.tally.errors))
            draft.warn(self._services.warnings())
        elif asks_for_services(self._sidecar):
            draft.note(services_withheld=True)
            draft.warn(["The miner declares `services`, and was offered none."])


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
