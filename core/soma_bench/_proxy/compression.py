"""The stage that shows an attempt's requests to its miner, and keeps the proof of what it did."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

from attrs import evolve

from soma_bench import protection
from soma_bench._errors import MinerError
from soma_bench._model.findings import Compression, Failure
from soma_bench._model.miner_services import MinerServices
from soma_bench._model.protocols import CompressorSession
from soma_bench._model.work import Message, ModelRequest, Wire
from soma_bench._proxy.bodies import ListSizer
from soma_bench._wires import APIS
from soma_bench.messages import messages_of, result_ids, unseen_history, with_messages
from soma_bench.recording import Call, PrefixTracker


class AttemptServices(Protocol):
    """The source of a miner's services, call after call."""

    def for_call(self, call: Call) -> MinerServices:
        """Those of this call of the agent's."""

    def failure(self, *, miner_failed: bool) -> Failure | None:
        """Why the attempt cannot go on after that call, if it is no fault of the miner."""


class MinerStage:
    """One attempt's miner and its figures. It is used from one thread at a time."""

    def __init__(
        self,
        miner: str,
        session: CompressorSession,
        *,
        protect: str,
        passes_through: bool,
        view: str = "native",
        prompt: str | None = None,
        view_refusal: Callable[[Wire], str | None] = lambda wire: None,
        services: AttemptServices | None = None,
    ) -> None:
        """`view_refusal` says why the miner can do nothing with an API's calls, if that is so."""
        self.passes_through = passes_through
        """After the miner's fault the original messages are sent, and the attempt goes on."""
        self.stats = Compression(miner=miner)
        self.first_error: str | None = None
        self.was_called = False
        """Unlike `stats`, it also knows of a call that the attempt's end cut off."""
        self.refusal: str | None = None
        """Why the miner cannot work on this agent's calls, which stops its arm."""
        self._session = session
        self._protect = protect
        self._view = view
        self._prompt = prompt
        self._view_refusal = view_refusal
        self._services = services
        self._prefixes = PrefixTracker()
        self._sizes_before = ListSizer()
        self._sizes_after = ListSizer()

    def apply(self, call: Call) -> Call:
        """The call with what the miner made of its messages; if it failed, with the originals."""
        assert call.sent is not None
        self.refusal = self.refusal or unseen_history(call.wire, call.sent)
        if self.refusal:
            return call
        before = messages_of(call.wire, call.sent)
        if not _has_messages(call):
            self.stats = evolve(self.stats, skipped=self.stats.skipped + 1)
            return evolve(call, miner="skipped")

        self.was_called = True
        started = time.perf_counter()
        after, error = self._compress(call, before)
        seconds = time.perf_counter() - started

        changed = after != before
        size_before = self._sizes_before.size(before)
        if changed:
            size_after = self._sizes_after.size(after)
        else:
            # The agent's own objects, which need not be encoded again.
            after, size_after = before, size_before
        broke = self._prefixes.follow(before, after) is not None
        self.stats = evolve(
            self.stats,
            calls=self.stats.calls + 1,
            changed=self.stats.changed + changed,
            failed=self.stats.failed + (error is not None),
            bytes_before=self.stats.bytes_before + size_before,
            bytes_after=self.stats.bytes_after + size_after,
            seconds=self.stats.seconds + seconds,
            prefix_breaks=self.stats.prefix_breaks + broke,
        )
        # The sample that a miner is tried on has tools, so it says nothing of an agent without.
        if not self.stats.changed and (call.sent.get("tools") or any(map(result_ids, before))):
            self.refusal = self._view_refusal(call.wire)
        if error is not None:
            return evolve(call, miner="failed", error=error, prefix_break=broke)
        return evolve(
            call,
            sent=with_messages(call.wire, call.sent, after),
            miner="changed" if changed else "unchanged",
            prefix_break=broke,
        )

    def failure_after(self, call: Call) -> Failure | None:
        """Why a call that `apply` returned must not be sent, and its attempt ends."""
        if self.refusal:
            return Failure("infrastructure", "run", self.refusal, ends_arm=True)
        failed = call.miner == "failed" and not self.passes_through
        if self._services and (failure := self._services.failure(miner_failed=failed)):
            return failure
        return Failure("miner", "run", call.error or "") if failed else None

    def _compress(self, call: Call, messages: list[Message]) -> tuple[list[Message], str | None]:
        """The miner's messages, or the originals and its fault."""
        services = self._services.for_call(call) if self._services else None
        request = ModelRequest(wire=call.wire, path=call.path, messages=messages, services=services)
        try:
            after = protection.compress(
                self._session, request, self._protect, self._view, self._prompt
            )
        except MinerError as fault:
            self.first_error = self.first_error or str(fault)
            return messages, str(fault)
        return after, None


def _has_messages(call: Call) -> bool:
    """A request without is the provider's to refuse."""
    history = (call.sent or {}).get(APIS[call.wire].history_field)
    if isinstance(history, list):
        return all(isinstance(each, dict) for each in history)
    return isinstance(history, str)
