"""A conversation without a miner: what is the same for every miner, and the provider's counts."""

from __future__ import annotations

from attrs import evolve, frozen

from soma_bench import Message, Usage
from soma_bench.messages import shared_prefix
from soma_bench.prices import Pricing
from soma_bench_lab._replay.cache import Charge, PrefixCache
from soma_bench_lab._replay.counting import Counted, PromptCounter, TokenCounter
from soma_bench_lab._sources.conversations import Conversation, Recorded, Request


class Prompts:
    """The prompts of one conversation with one miner or none, as a cache would have seen them."""

    def __init__(self, counter: TokenCounter) -> None:
        self.charges: list[Charge] = []
        self._counter = PromptCounter(counter)
        self._cache = PrefixCache()
        self._miners_cache = PrefixCache()

    def count(self, request: Request, messages: list[Message]) -> list[Counted]:
        """The prompt of this request, were it sent with these messages."""
        return self._counter.count(request.preamble, messages)

    def add(
        self,
        request: Request,
        prompt: list[Counted],
        *,
        uses_markers: bool,
        is_for_miners_model: bool = False,
    ) -> None:
        """Put the next prompt to the cache of its model."""
        cache = self._miners_cache if is_for_miners_model else self._cache
        if request.marked_by_proxy:
            prompt = [*prompt[:-2], *(evolve(each, marked=True) for each in prompt[-2:])]
        if uses_markers:
            charge = cache.at_markers(prompt, mark_last=request.marks_last_message)
        else:
            charge = cache.automatic(prompt)
        self.charges.append(charge)


@frozen(kw_only=True)
class BaselineCall:
    """What no miner changes about a call."""

    model: str | None
    uses_markers: bool
    """Its cache entries end at `cache_control` markers."""
    estimated_output: int
    recorded_output: int | None
    was_unpriced: bool
    pricing: Pricing | None = None
    """That of another model than the agent's, for a call that a proxy has added."""
    has_overhead: bool = True
    """The scale's overhead is that of the agent's tools, which a proxy's own call may lack."""


@frozen(kw_only=True)
class BaselineRecord:
    """All that pricing needs of a conversation without a miner. It holds no text."""

    arm: str | None
    prices: str | None
    calls: list[BaselineCall]
    charges: list[Charge]
    recorded: Usage | None
    estimated_and_recorded: list[tuple[int, int]]
    pays_for_writes: bool


class Baseline:
    """Takes a conversation's billed calls, one after another."""

    def __init__(self, conversation: Conversation, counter: TokenCounter) -> None:
        self.prompts = Prompts(counter)
        self.recorded: Usage | None = Usage(cost=None)
        self._conversation = conversation
        self._counter = counter
        self._recorded_prompts = PromptCounter(counter)
        self._calls: list[BaselineCall] = []
        self._estimated_and_recorded: list[tuple[int, int]] = []
        self._pays_for_writes = False

    def add(self, request: Request) -> BaselineCall:
        """Note the next call that the provider billed."""
        prompt = self.prompts.count(request, request.messages)
        marked_by_agent = request.marks_last_message or any(each.marked for each in prompt)
        uses_markers = request.as_sent and (marked_by_agent or request.marked_by_proxy)
        self.prompts.add(request, prompt, uses_markers=uses_markers)
        recorded = request.recorded
        call = BaselineCall(
            model=request.model,
            uses_markers=uses_markers,
            estimated_output=self._counter.message(request.reply).tokens if request.reply else 0,
            recorded_output=recorded.output if recorded else None,
            was_unpriced=recorded is not None and recorded.was_unpriced,
        )
        self._calls.append(call)
        if recorded:
            self._calibrate(request, recorded)
        billed = _billed_without_a_miner(request)
        if self.recorded is None or billed is None:
            self.recorded = None
        else:
            self.recorded += billed
        return call

    def finish(self) -> BaselineRecord:
        """What there is to know once the last call was added."""
        return BaselineRecord(
            arm=self._conversation.arm,
            prices=self._conversation.prices,
            calls=self._calls,
            charges=self.prompts.charges,
            recorded=self.recorded or self._conversation.totals,
            estimated_and_recorded=self._estimated_and_recorded,
            pays_for_writes=self._pays_for_writes,
        )

    def _calibrate(self, request: Request, recorded: Recorded) -> None:
        """The provider counted what it was sent, which a miner of that run may have changed."""
        prompt = self._recorded_prompts.count(request.preamble, recorded.messages)
        self._estimated_and_recorded.append((sum(each.tokens for each in prompt), recorded.prompt))
        if recorded.cache_write:
            self._pays_for_writes = True


def _billed_without_a_miner(request: Request) -> Usage | None:
    recorded = request.recorded
    if recorded is None or recorded.cache_read is None or recorded.output is None:
        return None
    # Equal but for cache marks, which the proxy may have added.
    shared = shared_prefix(recorded.messages, request.messages)
    if not len(recorded.messages) == len(request.messages) == shared:
        return None
    written = recorded.cache_write or 0
    return Usage(
        input_tokens=recorded.prompt - recorded.cache_read - written,
        cache_read_tokens=recorded.cache_read,
        cache_creation_tokens=written,
        output_tokens=recorded.output,
        cost=None,
    )
