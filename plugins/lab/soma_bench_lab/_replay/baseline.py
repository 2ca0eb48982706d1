"""A conversation without a miner: what is the same for every miner, and the provider's counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from attrs import evolve, frozen

from soma_bench import Message, Usage
from soma_bench.messages import shared_prefix
from soma_bench.prices import Pricing
from soma_bench_lab._replay.cache import Charge, PrefixCache, Size
from soma_bench_lab._replay.counting import Counted, PromptCounter, TokenCounter
from soma_bench_lab._sources.conversations import Conversation, Recorded, RecordedArm, Request


class Prompts:
    """The prompts of one conversation with one miner or none, as a cache would have seen them."""

    def __init__(self, counter: TokenCounter) -> None:
        self.charges: list[Charge] = []
        self._counter = PromptCounter(counter)
        self._caches = defaultdict[tuple[str | None, bool], PrefixCache](PrefixCache)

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
        cache = self._caches[request.model, is_for_miners_model]
        if request.marked_by_proxy:
            prompt = [*prompt[:-2], *(evolve(each, marked=True) for each in prompt[-2:])]
        if uses_markers:
            charge = cache.at_markers(prompt, mark_last=request.marks_last_message)
        elif request.as_sent:
            charge = cache.automatic(prompt)
        else:
            # Where agents put them. They count only if the provider turns out to bill writes.
            system = int(len(prompt) > 1 and _has_system_message(request))
            charge = cache.at([system, len(prompt) - 1], prompt)
        self.charges.append(charge)


@frozen(kw_only=True)
class BaselineCall:
    """What no miner changes about a call."""

    model: str | None
    uses_markers: bool
    """Its cache entries end at `cache_control` markers."""
    needs_markers: bool = False
    """Its model is known to cache nothing without them."""
    is_first: bool = False
    """No earlier call of the conversation went to its model."""
    estimated_output: int
    recorded_output: int | None
    was_unpriced: bool
    pricing: Pricing | None = None
    """That of another model than the agent's, for a call that a proxy has added."""
    has_overhead: bool = True
    """The scale's overhead is that of the agent's tools, which a proxy's own call may lack."""

    def reusable(self, charge: Charge, *, bills_writes: bool) -> Size:
        """The most that the cache can serve. A provider that bills no writes ignores markers."""
        return charge.found if bills_writes or self.needs_markers else charge.repeated


@frozen(kw_only=True)
class Observed:
    """A call that the provider counted."""

    call: BaselineCall
    charge: Charge
    """Of what the provider was sent, which a miner of that run may have changed."""
    prompt: float
    read: float | None
    written: float | None
    cost: float | None = None
    is_exact: bool = True
    """False for a call's share of its conversation's totals."""


@frozen(kw_only=True)
class BaselineRecord:
    """All that pricing needs of a conversation without a miner. It holds no text."""

    arm: RecordedArm | None
    calls: list[BaselineCall]
    charges: list[Charge]
    observed: list[Observed]
    recorded: Usage | None
    """None if a miner was at work. Its `unknown_calls` are not in the counts."""
    totals_are_exact: bool
    """See `Conversation`."""


class Baseline:
    """Takes a conversation's billed calls, one after another."""

    def __init__(self, conversation: Conversation, counter: TokenCounter) -> None:
        self._conversation = conversation
        self._counter = counter
        self._prompts = Prompts(counter)
        self._counted_prompts = Prompts(counter)
        self._calls: list[BaselineCall] = []
        self._models: set[str | None] = set()
        self._observed: list[Observed] = []
        self._was_mined = False

    def add(self, request: Request) -> BaselineCall:
        """Note the next call that the provider billed."""
        prompt = self._prompts.count(request, request.messages)
        marked_by_agent = request.marks_last_message or any(each.marked for each in prompt)
        uses_markers = request.as_sent and (marked_by_agent or request.marked_by_proxy)
        self._prompts.add(request, prompt, uses_markers=uses_markers)
        recorded = request.recorded
        call = BaselineCall(
            model=request.model,
            uses_markers=uses_markers,
            needs_markers=request.marked_by_proxy,
            is_first=request.model not in self._models,
            estimated_output=self._counter.message(request.reply).tokens if request.reply else 0,
            recorded_output=recorded.output if recorded else None,
            was_unpriced=recorded is not None and recorded.was_unpriced,
        )
        self._calls.append(call)
        self._models.add(request.model)
        if recorded and recorded.prompt > 0:
            self._observe(request, recorded, call, prompt)
        else:  # it filled the provider's cache all the same
            self._counted_prompts.add(request, prompt, uses_markers=uses_markers)
        return call

    def finish(self) -> BaselineRecord:
        """What there is to know once the last call was added."""
        observed = _with_zeros(self._observed)
        return BaselineRecord(
            arm=self._conversation.arm,
            calls=self._calls,
            charges=self._prompts.charges,
            observed=observed,
            recorded=None if self._was_mined else self._recorded(observed),
            totals_are_exact=self._conversation.totals_are_exact,
        )

    def _recorded(self, observed: Sequence[Observed]) -> Usage | None:
        """The sum of the calls, unless some lack usage and the log's totals have more."""
        totals = self._conversation.totals
        if not observed:
            return totals
        unknown = len(self._calls) - len(observed)
        known = sum(map(_usage, observed), Usage(calls=len(observed), unknown_calls=unknown))
        if unknown and totals and (totals.prompt_tokens or 0) > (known.prompt_tokens or 0):
            return totals
        return known

    def _observe(
        self, request: Request, recorded: Recorded, call: BaselineCall, prompt: list[Counted]
    ) -> None:
        # Equal but for cache marks, which the proxy may have added.
        shared = shared_prefix(recorded.messages, request.messages)
        if not len(recorded.messages) == len(request.messages) == shared:
            self._was_mined = True
            prompt = self._counted_prompts.count(request, recorded.messages)
        self._counted_prompts.add(request, prompt, uses_markers=call.uses_markers)
        self._observed.append(
            Observed(
                call=call,
                charge=self._counted_prompts.charges[-1],
                prompt=recorded.prompt,
                read=recorded.cache_read,
                written=recorded.cache_write,
                cost=recorded.cost,
            )
        )


def _has_system_message(request: Request) -> bool:
    return any(each.get("role") in ("system", "developer") for each in request.messages[:1])


def _with_zeros(observed: Sequence[Observed]) -> list[Observed]:
    """Many servers leave out a cached count of 0, so one call that has it settles the rest."""
    reporting = {each.call.model for each in observed if each.read is not None}
    return [
        evolve(each, read=0) if each.read is None and each.call.model in reporting else each
        for each in observed
    ]


def _usage(observed: Observed) -> Usage:
    read = None if observed.read is None else round(observed.read)
    written = round(observed.written or 0)
    return Usage(
        input_tokens=round(observed.prompt) - (read or 0) - written,
        cache_read_tokens=read,
        cache_creation_tokens=written,
        output_tokens=observed.call.recorded_output,
        cost=observed.cost,
    )
