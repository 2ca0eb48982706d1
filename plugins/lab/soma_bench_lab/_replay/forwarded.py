"""Pricing all that a forwarding proxy sends to the provider for one conversation."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen

from soma_bench import MinerError, Settings
from soma_bench import options as core
from soma_bench.changes import Numbering
from soma_bench.prices import Pricing
from soma_bench.recording import PrefixTracker
from soma_bench.uses import Use
from soma_bench_lab._forwarded.replies import Counts
from soma_bench_lab._forwarded.session import Arrival, ProxySession, is_changed
from soma_bench_lab._replay.baseline import BaselineCall, Prompts
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.replayer import Break, Fault, Observer, Replayed
from soma_bench_lab._replay.tokens import Biller
from soma_bench_lab._sources.conversations import Request


@frozen
class ProxyArm:
    """A fresh proxy, and who is to be told what it sends."""

    session: ProxySession
    observer: Observer

    def begin(self, conversation: str, settings: Settings, counter: TokenCounter) -> ProxyReplay:
        return ProxyReplay(conversation, self, settings, counter)


class ProxyReplay:
    """One of the agent's calls may become none or several, so each arrival has its own charge."""

    def __init__(
        self, conversation: str, arm: ProxyArm, settings: Settings, counter: TokenCounter
    ) -> None:
        self._result = Replayed(id=conversation)
        self._arm = arm
        self._passes_through = settings[core.ON_MINER_ERROR] == "passthrough"
        self._miners_pricing = Pricing.of_miner(settings)
        self._counter = counter
        self._prompts = Prompts(counter)
        self._charged: list[BaselineCall] = []
        """One for each of those prompts."""
        self._billed: BaselineCall | None = None
        self._prefixes = PrefixTracker()
        self._numbering = Numbering()
        self._preambles: tuple[bytes, bytes] | None = None
        """Of the last call, as it was asked for and as it was sent."""
        self._last_prompt = 0
        arm.session.meter = self._charge

    def add(
        self, number: int, request: Request, billed: BaselineCall | None, uses: Sequence[Use]
    ) -> None:
        """A call that the provider refused is left out, since the scripted one would answer it."""
        result = self._result
        if result.ended_early or billed is None:
            return
        self._billed = billed
        result.calls += 1
        try:
            passage = self._arm.session.send(request)
        except MinerError as error:
            result.faults.append(Fault(number, str(error)))
            result.ended_early = not self._passes_through
            if self._passes_through:
                self._charge(Arrival(request, is_proxys_own=False))
                result.judge(uses, request, request.messages)
            return
        result.seconds.append(passage.seconds)
        result.changed += is_changed(request, passage)
        if sent := passage.forwarded:
            self._arm.observer(number, request, sent)
            result.judge(uses, request, sent.messages)
            self._note_prefix_break(number, request, sent)
        else:
            result.cached += 1

    def finish(self) -> Replayed:
        """As for any miner, but with the calls that arrived in place of the agent's."""
        self._arm.session.end()
        return evolve(
            self._result,
            provider_calls=len(self._charged),
            charges=self._prompts.charges,
            charged_calls=self._charged,
        )

    def _charge(self, arrival: Arrival) -> Counts:
        request = arrival.request
        output = self._counter.message(request.reply).tokens if request.reply else 0
        call = self._billed
        if call is None or arrival.is_proxys_own:
            self._result.own_calls += 1
            call = BaselineCall(
                model=call.model if call else None,
                uses_markers=bool(call and call.uses_markers),
                needs_markers=bool(call and call.needs_markers),
                estimated_output=output,
                recorded_output=None,
                was_unpriced=bool(call and call.was_unpriced),
                has_overhead=bool(request.body.get("tools")),
            )
        if arrival.is_for_miners_model:
            call = evolve(call, pricing=self._miners_pricing)
        self._charged.append(call)
        request = evolve(request, sent_model=call.model)  # whatever model the proxy has named
        prompt = self._prompts.count(request, request.messages)
        self._prompts.add(
            request,
            prompt,
            uses_markers=call.uses_markers,
            is_for_miners_model=arrival.is_for_miners_model,
        )
        # The proxy is answered now, long before the provider's cache can be fitted.
        billed = Biller().tokens(self._prompts.charges[-1], call)
        written = round(billed.cache_write)
        return Counts(round(billed.prompt), round(billed.cache_read), written, output)

    def _note_prefix_break(self, number: int, request: Request, sent: Request) -> None:
        """Tools and the system prompt come first, so a change in them loses the whole cache."""
        found = self._prefixes.follow(request.messages, sent.messages)
        preamble = self._counter.preamble(sent.preamble)
        asked = self._counter.preamble(request.preamble).digest
        if (
            self._preambles
            and asked == self._preambles[0]
            and preamble.digest != self._preambles[1]
        ):
            self._result.breaks.append(Break(number, 0, self._last_prompt))
        elif found:
            lost = (self._counter.message(each).tokens for each in found.earlier[found.message :])
            self._result.breaks.append(Break(number, self._numbering.of_break(found), sum(lost)))
        self._preambles = (asked, preamble.digest)
        self._last_prompt = self._prompts.charges[-1].prompt.tokens
