"""Passing one conversation through miners, and pricing what they would have sent."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from attrs import define, evolve, field, frozen

from soma_bench import CompressorSession, MinerError, Settings, protection
from soma_bench import options as core
from soma_bench.messages import shared_prefix
from soma_bench.prices import Pricing
from soma_bench.recording import PrefixTracker
from soma_bench_lab.billing import Bill, Scale
from soma_bench_lab.cache import Charge, PrefixCache
from soma_bench_lab.conversations import Conversation, Request
from soma_bench_lab.counting import Counted, Lane, TokenCounter
from soma_bench_miner.messages import Message

Observer = Callable[[str, int, Request, list[Message]], None]
"""Is told the miner's name, the call's number, the request and the messages sent in its place."""


@frozen
class Break:
    call: int
    message: int
    """The first message, from 0, that differs from the last call's."""
    tokens: int
    """Of the last call's prompt, from that message on: what the cache no longer serves."""


@frozen
class Fault:
    call: int
    message: str


@define(kw_only=True)
class Outcome:
    """What one miner did to one conversation."""

    id: str
    calls: int = 0
    changed: int = 0
    skipped: int = 0
    ended_early: bool = False
    """A fault ended it, as it would have ended the attempt. It then saves nothing."""
    before: Bill = field(factory=Bill)
    after: Bill = field(factory=Bill)
    recorded: Bill | None = None
    """The provider's own counts, if it gave them for every call and no miner was at work."""
    scaled: bool = False
    breaks: list[Break] = field(factory=list)
    faults: list[Fault] = field(factory=list)
    seconds: list[float] = field(factory=list)


class _Account:
    """One side's prompts, as the cache would have seen them."""

    def __init__(self, counter: TokenCounter) -> None:
        self.lane = Lane(counter)
        self.cache = PrefixCache()
        self.charges: list[Charge] = []
        self._counter = counter
        self._prefixes = PrefixTracker()

    def add(self, request: Request, prompt: list[Counted], markers: bool) -> None:
        if request.marked_by_proxy:
            prompt = [*prompt[:-2], *(evolve(each, marked=True) for each in prompt[-2:])]
        if markers:
            last = bool(request.body.get("cache_control"))
            self.charges.append(self.cache.at_markers(prompt, mark_last=last))
        else:
            self.charges.append(self.cache.automatic(prompt))

    def prefix_break(self, request: Request, sent: list[Message], call: int) -> Break | None:
        found = self._prefixes.follow(request.messages, sent)
        if found is None:
            return None
        lost = map(self._counter.message, found.earlier[found.message :])
        return Break(call, found.message, sum(each.tokens for each in lost))


class Replay:
    def __init__(self, settings: Settings, counter: TokenCounter, observer: Observer) -> None:
        self.priced_as: set[str] = set()
        self._settings = settings
        self._counter = counter
        self._observer = observer
        self._pricings: dict[str | None, Pricing | None] = {}
        self._passthrough = settings[core.ON_MINER_ERROR] == "passthrough"

    def conversation(
        self, conversation: Conversation, sessions: Mapping[str, CompressorSession]
    ) -> dict[str, Outcome]:
        outcomes = {name: Outcome(id=conversation.id) for name in sessions}
        accounts = {name: _Account(self._counter) for name in sessions}
        baseline = _Baseline(self._counter)
        for number, request in enumerate(conversation.requests, 1):
            call = baseline.add(request) if request.billed else None
            for name, outcome in outcomes.items():
                sent = self._compress(sessions[name], request, number, outcome)
                if sent is None:
                    continue
                self._observer(name, number, request, sent)
                if call:
                    account = accounts[name]
                    account.add(request, account.lane.count(request.fixed, sent), call.markers)
                    if cut := account.prefix_break(request, sent, number):
                        outcome.breaks.append(cut)
        scale = Scale.fit(baseline.pairs)
        before = self._bill(baseline.account, baseline, scale)
        for name, outcome in outcomes.items():
            outcome.scaled, outcome.recorded = bool(baseline.pairs), baseline.recorded
            outcome.breaks = [
                evolve(b, tokens=round(b.tokens * scale.factor)) for b in outcome.breaks
            ]
            outcome.before = outcome.after = before
            if outcome.changed and not outcome.ended_early:
                outcome.after = self._bill(accounts[name], baseline, scale)
        return outcomes

    def _compress(
        self, session: CompressorSession, request: Request, number: int, outcome: Outcome
    ) -> list[Message] | None:
        if outcome.ended_early:
            return None
        if request.wire == "responses":
            outcome.skipped += 1
            return request.messages
        outcome.calls += 1
        started = time.perf_counter()
        try:
            sent = protection.compress(session, request.for_miner, self._settings[core.PROTECT])
        except MinerError as error:
            outcome.faults.append(Fault(number, str(error)))
            outcome.ended_early = not self._passthrough
            return request.messages if self._passthrough else None
        finally:
            outcome.seconds.append(time.perf_counter() - started)
        outcome.changed += sent != request.messages
        return sent

    def _bill(self, account: _Account, baseline: _Baseline, scale: Scale) -> Bill:
        total = Bill()
        for charge, call in zip(account.charges, baseline.calls, strict=True):
            if not (call.markers or baseline.pays_for_writes):
                charge = evolve(charge, written=0)
            output = round(call.reply * scale.factor) if call.output is None else call.output
            total += Bill.of(charge, output, scale, self._pricing(call))
        return total

    def _pricing(self, call: _Call) -> Pricing | None:
        by_flag = self._settings.origin(core.MODEL) == core.MODEL.flag
        # Its run knew no price for that endpoint, which may charge anything.
        if call.was_unpriced and not (by_flag or self._settings[core.PRICES]):
            return None
        if call.model not in self._pricings:
            pricing = Pricing.of(self._settings, None if by_flag else call.model)
            self._pricings[call.model] = pricing if pricing.known else None
            if self._pricings[call.model]:
                self.priced_as.add(
                    "--prices" if pricing.rates else f"the list price of {pricing.model}"
                )
        return self._pricings[call.model]


@frozen
class _Call:
    """What is the same with any miner."""

    model: str | None
    markers: bool
    """It has `cache_control` markers."""
    reply: int
    """Estimated tokens."""
    output: int | None
    """Recorded tokens."""
    was_unpriced: bool


class _Baseline:
    """The conversation without a miner, and how the provider counted it."""

    def __init__(self, counter: TokenCounter) -> None:
        self.account = _Account(counter)
        self.calls: list[_Call] = []
        self.pairs: list[tuple[int, int]] = []
        self.recorded: Bill | None = Bill(cost=None)
        self.pays_for_writes = False
        self._counter = counter
        self._recorded_lane = Lane(counter)

    def add(self, request: Request) -> _Call:
        prompt = self.account.lane.count(request.fixed, request.messages)
        marked = bool(request.body.get("cache_control")) or any(each.marked for each in prompt)
        markers = request.as_sent and (marked or request.marked_by_proxy)
        self.account.add(request, prompt, markers)
        model, recorded = request.body.get("model"), request.recorded
        self.calls.append(
            _Call(
                model if isinstance(model, str) else None,
                markers,
                self._counter.message(request.reply).tokens if request.reply else 0,
                recorded.output if recorded else None,
                bool(recorded and recorded.was_unpriced),
            )
        )
        self._calibrate(request)
        return self.calls[-1]

    def _calibrate(self, request: Request) -> None:
        recorded = request.recorded
        if recorded:
            counted = self._recorded_lane.count(request.fixed, recorded.messages)
            self.pairs.append((sum(each.tokens for each in counted), recorded.prompt))
            self.pays_for_writes |= bool(recorded.cache_write)
        if (
            not (self.recorded and recorded)
            or not _are_same(recorded.messages, request.messages)
            or recorded.cache_read is None
            or recorded.output is None
        ):
            self.recorded = None
        else:
            written = recorded.cache_write or 0
            self.recorded += Bill(
                input_tokens=recorded.prompt - recorded.cache_read - written,
                cache_read_tokens=recorded.cache_read,
                cache_creation_tokens=written,
                output_tokens=recorded.output,
            )


def _are_same(one: list[Message], other: list[Message]) -> bool:
    """But for cache marks, which the proxy may have added."""
    return len(one) == len(other) == shared_prefix(one, other)
