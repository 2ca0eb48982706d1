"""Passing one conversation through miners, and noting what they would have sent."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from attrs import define, evolve, field, frozen

from soma_bench import CompressorSession, Message, MinerError, Settings, Usage, Wire, protection
from soma_bench import options as core
from soma_bench.changes import Numbering
from soma_bench.miner_services import Asked, Rounds, Tally
from soma_bench.recording import PrefixTracker
from soma_bench.uses import Use, UseFinder, as_cut
from soma_bench_lab._replay.baseline import Baseline, BaselineCall, BaselineRecord, Prompts
from soma_bench_lab._replay.cache import Charge
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._sources.conversations import Conversation, Request

Observer = Callable[[int, Request, Request], None]
"""Is told the call's number, the request, and the one that was sent in its place."""

# Changing miners at every call would leave none of them in the processor's caches.
_CALLS_IN_A_ROW = 32


@frozen
class Break:
    """A prefix break, and what it cost."""

    call: int
    message: int
    """The first message that differs from the last call's, from 0 in the agent's own list."""
    tokens: int
    """Of the last call's prompt, from that message on: what the cache no longer serves."""


@frozen
class Fault:
    """A call at which the miner failed."""

    call: int
    message: str


@define(kw_only=True)
class Replayed:
    """What one miner did to one conversation."""

    id: str
    calls: int = 0
    changed: int = 0
    changed_by_api: Counter[Wire] = field(factory=Counter)
    ended_early: bool = False
    """A fault ended it, as it would have ended the attempt. It then saves nothing."""
    charges: list[Charge] = field(factory=list, repr=False)
    """One for each prompt that reached the provider."""
    charged_calls: list[BaselineCall] | None = field(default=None, repr=False)
    """The call of each charge, if those are not the baseline's calls."""
    breaks: list[Break] = field(factory=list)
    faults: list[Fault] = field(factory=list)
    seconds: list[float] = field(factory=list)
    services: Tally = field(factory=Tally)
    """What a run would have asked its services, whether or not this replay had to pay for it."""
    provider_calls: int | None = None
    """All that reached the provider from a forwarding proxy. None for any other miner."""
    own_calls: int = 0
    """Those of them that stood for no call of the agent's."""
    cached: int = 0
    """The agent's repeated calls that such a proxy answered from its own store."""
    uses: int = 0
    """The recording's later uses of earlier output, which are the same for every miner."""
    cut_uses: list[Use] = field(factory=list, repr=False)
    """Those whose evidence was not sent, each with only the evidence that was missing."""
    judged_uses: int = 0
    """Those at calls that were sent. The rest follow a fault, or a proxy answered them itself."""

    # `pricing.price_all` fills in the rest, and puts the breaks in the provider's tokens.
    before: Usage = field(factory=Usage)
    after: Usage = field(factory=Usage)
    recorded: Usage | None = None
    """The provider's own counts, if it gave them for every call and no miner was at work."""
    is_scaled: bool = False
    arm: str | None = None
    """The arm of the run that recorded the conversation."""

    def judge(self, uses: Sequence[Use], request: Request, sent: list[Message]) -> None:
        """Note which of a call's uses lost evidence, when these messages were sent in its place."""
        self.judged_uses += len(uses)
        if uses and sent != request.messages:
            self.cut_uses += filter(None, (as_cut(use, sent) for use in uses))


@frozen
class ReplayedConversation:
    """One conversation before any pricing. It is small, and can be pickled."""

    baseline: BaselineRecord
    by_miner: dict[str, Replayed]


class Replay(Protocol):
    """One miner on its way through one conversation."""

    def add(
        self, number: int, request: Request, billed: BaselineCall | None, uses: Sequence[Use]
    ) -> None:
        """Replay the next call. `billed` is None if the provider refused it."""

    def finish(self) -> Replayed:
        """What it did, with its charges."""


class Arm(Protocol):
    """A miner with fresh state."""

    def begin(self, conversation: str, settings: Settings, counter: TokenCounter) -> Replay:
        """Start on the conversation of this id."""


@frozen
class ReplayArm:
    """A fresh session of one miner, and who is to be told what it sends."""

    session: CompressorSession
    observer: Observer
    rounds: Callable[[Wire, Callable[[Asked], None]], Rounds] | None = None
    """Makes a call's services from whoever is to be told of their use. None if it gets none."""

    def begin(self, conversation: str, settings: Settings, counter: TokenCounter) -> Replay:
        return _MinerReplay(conversation, self, settings, counter)


def replay_conversation(
    conversation: Conversation,
    arms: Mapping[str, Arm],
    settings: Settings,
    counter: TokenCounter,
) -> ReplayedConversation:
    """What each miner does to the conversation, which is read only once for all of them."""
    baseline = Baseline(conversation, counter)
    replays = {name: arm.begin(conversation.id, settings, counter) for name, arm in arms.items()}
    finder = UseFinder()
    all_uses = 0
    numbered = conversation.numbered()
    while stretch := list(islice(numbered, _CALLS_IN_A_ROW)):
        calls = []
        for number, request in stretch:
            billed = baseline.add(request) if request.billed else None
            uses = finder.uses_in(number, request)
            all_uses += len(uses)
            calls.append((number, request, billed, uses))
        for replay in replays.values():
            for call in calls:
                replay.add(*call)
    by_miner = {name: evolve(replay.finish(), uses=all_uses) for name, replay in replays.items()}
    return ReplayedConversation(baseline.finish(), by_miner)


class _MinerReplay:
    """The `Replay` of a miner that is handed messages."""

    def __init__(
        self, conversation: str, arm: ReplayArm, settings: Settings, counter: TokenCounter
    ) -> None:
        self._result = Replayed(id=conversation)
        self._arm = arm
        self._protect = settings[core.PROTECT]
        self._view = settings[core.MINER_VIEW]
        self._passes_through = settings[core.ON_MINER_ERROR] == "passthrough"
        self._counter = counter
        self._prompts = Prompts(counter)
        self._prefixes = PrefixTracker()
        self._numbering = Numbering()

    def add(
        self, number: int, request: Request, billed: BaselineCall | None, uses: Sequence[Use]
    ) -> None:
        if self._result.ended_early:
            return
        try:
            sent = self._compress(request)
        except MinerError as error:
            self._result.faults.append(Fault(number, str(error)))
            if not self._passes_through:
                self._result.ended_early = True
                return
            sent = request.messages
        self._arm.observer(number, request, evolve(request, messages=sent))
        self._result.judge(uses, request, sent)
        if billed:
            prompt = self._prompts.count(request, sent)
            self._prompts.add(request, prompt, uses_markers=billed.uses_markers)
            self._note_prefix_break(number, request, sent)

    def finish(self) -> Replayed:
        return evolve(self._result, charges=self._prompts.charges)

    def _compress(self, request: Request) -> list[Message]:
        self._result.calls += 1
        self._result.changed_by_api.setdefault(request.wire, 0)
        asked = request.for_miner
        if self._arm.rounds:
            asked = evolve(
                asked, services=self._arm.rounds(request.wire, self._result.services.add)
            )
        started = time.perf_counter()
        try:
            sent = protection.compress(
                self._arm.session, asked, self._protect, self._view, request.prompt
            )
        finally:
            self._result.seconds.append(time.perf_counter() - started)
        if sent != request.messages:
            self._result.changed += 1
            self._result.changed_by_api[request.wire] += 1
        return sent

    def _note_prefix_break(self, number: int, request: Request, sent: list[Message]) -> None:
        found = self._prefixes.follow(request.messages, sent)
        if found:
            lost = sum(
                self._counter.message(each).tokens for each in found.earlier[found.message :]
            )
            self._result.breaks.append(Break(number, self._numbering.of_break(found), lost))
