"""Adding up the parts of every prompt of one conversation."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from attrs import define, frozen

from soma_bench.protection import Showing
from soma_bench.steps import Step, StepReader
from soma_bench_lab._profile.parts import ASSISTANT, PREAMBLE, Label, PartFinder
from soma_bench_lab._replay.baseline import Baseline, BaselineRecord
from soma_bench_lab._replay.cache import PrefixCache
from soma_bench_lab._replay.counting import PromptCounter, TokenCounter
from soma_bench_lab._sources.conversations import Conversation, Request

AGES = {0: "new", 1: "1 to 4 calls", 5: "5 to 9", 10: "10 to 19", 20: "20 to 49", 50: "50 or more"}
"""Each group of ages, by the least number of calls that its messages were already sent in."""

_LEAST_AGES = list(AGES)
_Shares = list[tuple[Label, float]]


@define
class Sent:
    """Estimated tokens, over all the calls that carried them."""

    fresh: float = 0
    repeating: float = 0
    """In the part of a prompt that repeats an earlier one, which a cache may serve."""


@frozen
class Tally:
    """One conversation, before its tokens are scaled to the provider's."""

    id: str
    baseline: BaselineRecord
    sent: dict[tuple[Label, int], Sent]
    """By what it is, and by a key of `AGES`."""


def tally_of(conversation: Conversation, counter: TokenCounter, protect: str) -> Tally:
    """Go through the calls that the provider billed."""
    baseline = Baseline(conversation, counter)
    prompts = PromptCounter(counter)
    cache = PrefixCache()
    divider = _Divider(protect)
    sent: dict[tuple[Label, int], Sent] = defaultdict(Sent)
    for request in conversation.requests:
        if not request.billed:
            continue
        baseline.add(request)
        counts = prompts.count(request.preamble, request.messages)
        readable = cache.automatic(counts).repeated.tokens
        for counted, (shares, age) in zip(counts, divider.divide(request), strict=True):
            repeating = min(counted.tokens, readable)
            readable -= repeating
            for label, share in shares:
                total = sent[label, age]
                total.repeating += share * repeating
                total.fresh += share * (counted.tokens - repeating)
    return Tally(conversation.id, baseline.finish(), dict(sent))


class _Divider:
    """Divides each message once, however many calls carry it."""

    def __init__(self, protect: str) -> None:
        self._protect = protect
        self._reader = StepReader()
        self._finder = PartFinder()
        self._steps: list[Step] = []
        self._shares: list[_Shares] = []

    def divide(self, request: Request) -> list[tuple[_Shares, int]]:
        """The parts and the age of the preamble, and then of each message."""
        steps = self._reader.read(request.messages)
        if steps[: len(self._steps)] != self._steps:  # the agent has rewritten its history
            self._finder = PartFinder()
            self._shares = []
        self._steps = steps
        shown, parted = _shown(request, self._protect)
        for step in steps[len(self._shares) :]:
            # A reply of several items is shown as one message, in the place of the first.
            is_hidden = step.role != ASSISTANT and step.message not in shown
            shares = self._finder.shares_of(
                step, hides_words=is_hidden or step.message in parted, hides_output=is_hidden
            )
            self._shares.append(shares)
        preamble = [(Label(role=PREAMBLE, is_protected=True), 1.0)]
        return list(zip([preamble, *self._shares], _ages(steps), strict=True))


def _shown(request: Request, protect: str) -> tuple[set[int], set[int]]:
    """The messages that a miner is shown, and those among them that lose a user's words."""
    showing = Showing.of(request.for_miner, protect, prompt=request.prompt)
    protection = showing.protection
    parted = {each.index for each in protection.hidden if each.parted_from}
    return set(map(showing.place_of, range(len(protection.shown)))), parted


def _ages(steps: Sequence[Step]) -> list[int]:
    """A message was sent once for each reply that began after it. The preamble comes first."""
    ages = [0]
    roles = ["", *(step.role for step in steps)]
    for place in range(len(steps), 0, -1):
        begins_reply = roles[place] == ASSISTANT and roles[place - 1] != ASSISTANT
        ages.append(ages[-1] + begins_reply)
    return [_LEAST_AGES[bisect_right(_LEAST_AGES, age) - 1] for age in reversed(ages)]
