"""One attempt's limits, spending and record."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.option import Option
from soma_bench._model.protocols import Ledger
from soma_bench._model.settings import Settings
from soma_bench._model.stop import Stop
from soma_bench._model.usage import CallFigures, Usage
from soma_bench._providers.windows import TRUNCATION_REMEDY
from soma_bench._proxy.bounds import upper_bound
from soma_bench._proxy.outcome import CutReply, Outcome, ProviderFault
from soma_bench._proxy.traffic import LostTime
from soma_bench._proxy.truncation import TruncationWatch
from soma_bench._wires import APIS
from soma_bench._wires.api import Body
from soma_bench.metering._figures import CallMeasurer
from soma_bench.prices import Pricing
from soma_bench.recording import Call
from soma_bench.recording._calls import CallWriter

# Providers count a reply's last tokens in different ways.
_NEARLY_THE_CAP = 0.9
# Dollars for a weighted token, where a budget must be kept and no price has been seen yet.
_DEAREST_TOKEN = 15e-6


class Account:
    """Admits, charges and records the calls of one attempt.

    Its methods may block, on a disk or on another machine. One thread calls them all, but for
    `halt` and the two about services, which are also called for the miner.
    """

    is_miners = False
    """Whether the calls are the compressor's own, and not the agent's."""

    def __init__(
        self,
        *,
        key: tuple[str, str, int],
        settings: Settings,
        pricing: Pricing | None,
        ledger: Ledger,
        folder: Path,
        stop: Stop,
    ) -> None:
        self.pricing = pricing
        self.key = key
        self.settings = settings
        self.folder = folder
        self.lost_time = LostTime()
        self._ledger = ledger
        self._stop = stop
        self._writer = CallWriter(folder, of_miner=self.is_miners)
        self._measurer = CallMeasurer()
        self._truncation = TruncationWatch()
        self._outcome = Outcome()
        self._changing = threading.RLock()
        self._agents_calls = 0
        """Open or accepted. A reply that had to be asked for again counts once."""
        self._for_pairing: Callable[[Call], None] | None = None
        self._service_tokens = 0
        self._service_cost = 0.0

    @property
    def outcome(self) -> Outcome:
        """What has been settled so far."""
        return evolve(self._outcome, calls=tuple(self._measurer.figures))

    def hand_calls_to(self, pairing: Callable[[Call], None]) -> None:
        """From now on a forwarder makes the calls, and `pairing` knows which are the agent's.

        So it counts those, and calls `write` and `note_reply` for them.
        """
        self._for_pairing = pairing

    def pin(self, host: str | None) -> str | None:
        """Offer a host for the whole run, and get the one that is pinned. None only asks."""
        return self._ledger.pin(self.key, host)

    def halt(self, reason: Failure | ProviderFault) -> None:
        """Stop the attempt. The first reason is the one that counts."""
        with self._changing:
            self._note(halted_by=self._outcome.halted_by or reason)
        self._stop.set()

    def halted(self) -> Failure | None:
        """Why the attempt has been stopped, if it has."""
        halted = self._outcome.halted_by
        if isinstance(halted, ProviderFault):
            return Failure("infrastructure", "run", halted.error.message)
        return halted

    def refusal(self, agents_calls: int | None = None) -> Failure | None:
        """Why the attempt may make no more calls, if it may not."""
        if halted := self.halted():
            return halted
        usage = self._outcome.usage
        tokens = usage.known_tokens + usage.estimated_tokens + self._service_tokens
        cost = usage.known_cost + usage.estimated_cost + self._service_cost
        calls = self._agents_calls if agents_calls is None else agents_calls
        used: tuple[tuple[Option[Any], float, str], ...] = (
            (options.MAX_CALLS, calls, "{} calls"),
            (options.MAX_TOKENS, tokens, "{:,} tokens"),
            (options.MAX_ATTEMPT_COST, cost, "${:.4f}"),
        )
        for option, amount, text in used:
            limit = self.settings[option]
            if limit is not None and amount >= limit:
                return self._over(option, f"The attempt has used {text.format(amount)}")
        return None

    def admit(self) -> Failure | None:
        """Open a call's account, or say why the attempt may make no more."""
        refusal = self.refusal() or self._admit_to_ledger()
        if refusal is None and not self._for_pairing:
            self._agents_calls += 1
        return refusal

    def admit_service(self) -> Failure | None:
        """The same for a round of the miner's own calls, which `charge_service` must close."""
        return self.refusal(agents_calls=0) or self._admit_to_ledger()

    def charge_service(self, usage: Usage, *, tokens: int) -> None:
        """Count a round against the budgets. It stays out of the attempt's `usage`."""
        with self._changing:
            self._service_tokens += tokens
            self._service_cost += usage.known_cost + usage.estimated_cost
        self._ledger.charge(self.key, usage)

    def record_unsent(self, call: Call) -> None:
        """Record a call that went no further than the proxy."""
        self._record(evolve(call, sent=None))

    def write(self, call: Call) -> None:
        """Add a call to the recording."""
        self._writer.write(call)

    def settle(self, call: Call, other_attempts: Sequence[Sequence[CallFigures]]) -> None:
        """Charge and record an admitted call."""
        if call.usage.calls:
            self._measurer.add(call)
            call = self._with_bound(call, other_attempts)
        if not (call.usage.calls and call.relayed) and not self._for_pairing:
            self._agents_calls -= 1
        self._note(usage=self._outcome.usage + call.usage)
        try:
            self._ledger.charge(self.key, call.usage)
        finally:  # it was paid for, so it is recorded even if the ledger fails
            self._record(call)
        if call.usage.calls and self._measurer.figures[-1].kind == "whole":
            if not self._for_pairing:
                self.note_reply(call)
            self._check_truncation(call)

    def note_reply(self, call: Call) -> None:
        """Remember that the agent got a whole reply."""
        self._note(
            replies=self._outcome.replies + 1,
            last_fault=None,
            finish_reason=call.finish_reason,
            cut_reply=_cut_reply(call),
        )

    def note_retry(self) -> None:
        """Count one more try of the proxy's own."""
        self._note(retries=self._outcome.retries + 1)

    def note_fault(self, fault: ProviderFault) -> None:
        """Remember why a request failed, and stop the attempt if it cannot go on."""
        self._note(last_fault=fault)
        if fault.ends_attempt:
            self.halt(fault)

    def note_abandoned(self, waited: float, *, was_last: bool) -> None:
        """Remember that the attempt's end cut off a call after so many seconds."""
        self._note(
            longest_abandoned=max(self._outcome.longest_abandoned, waited),
            last_call_abandoned=self._outcome.last_call_abandoned or was_last,
        )

    def _admit_to_ledger(self) -> Failure | None:
        if self._ledger.admit(self.key):
            return None
        return self._over(options.MAX_COST, "The run's budget is spent")

    def _record(self, call: Call) -> None:
        (self._for_pairing or self.write)(call)

    def _check_truncation(self, call: Call) -> None:
        if evidence := self._truncation.check(call, self._measurer.figures):
            message = (
                f"The server truncates long prompts: {evidence} tokens. The model does not see "
                f"the whole conversation.\n{TRUNCATION_REMEDY}"
            )
            self.halt(Failure("infrastructure", "run", message, fatal=True))

    def _with_bound(self, call: Call, other_attempts: Sequence[Sequence[CallFigures]]) -> Call:
        """With the most that the unknown part of its usage may be, for budgets to charge."""
        usage = call.usage
        limits = (options.MAX_COST, options.MAX_ATTEMPT_COST)
        needs_cost = any(self.settings[limit] is not None for limit in limits)
        if not usage.unknown_calls and (usage.cost is not None or not needs_cost):
            return call
        bound = upper_bound(self._measurer.figures, other_attempts, self.pricing)
        if usage.cost is not None:
            cost: float | None = 0.0
        elif self.pricing and not usage.unknown_calls:  # only the price of its cache is unknown
            cost = self.pricing.most(usage)
        else:
            cost = bound.cost
        if cost is None and needs_cost:
            cost = bound.weighted_tokens * _DEAREST_TOKEN
        tokens = max(0, math.ceil(bound.tokens) - usage.known_tokens)
        bounded = evolve(usage, estimated_tokens=tokens, estimated_cost=cost or 0.0)
        return evolve(call, usage=bounded)

    def _over(self, option: Option[Any], what: str) -> Failure:
        message = f"{what}; {option.flag} is {self.settings[option]}."
        return Failure("budget", "run", message, option.name)

    def _note(self, **changes: Any) -> None:
        with self._changing:
            self._outcome = evolve(self._outcome, **changes)


def _cut_reply(call: Call) -> CutReply | None:
    if call.finish_reason != "length":
        return None
    cap = _output_cap(call, call.sent or {})
    output = call.usage.output_tokens
    if cap is None or (output is not None and output < _NEARLY_THE_CAP * cap):
        return CutReply(cap=None, cap_was_replaced=False)
    return CutReply(cap=cap, cap_was_replaced=cap != _output_cap(call, call.request))


def _output_cap(call: Call, body: Body) -> int | None:
    caps = (body.get(name) for name in APIS[call.wire].output_cap_fields)
    return next((cap for cap in caps if isinstance(cap, int)), None)
