"""Filling in what the provider did not say of a call, from its size and its neighbours."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from attrs import field, frozen

from soma_bench._model.usage import CallFigures

CACHED_WEIGHT, OUTPUT_WEIGHT = 0.1, 3
_BYTES_PER_TOKEN = 4
_DENSITY_SPREAD = 2
"""One part of a prompt may have this many times more or fewer tokens to a byte than the whole."""
_MARGIN = 1.25
_NEARLY_ALL = 0.9


def weighted_tokens(uncached: float, cache_reads: float, output: float) -> float:
    """Cache writes are `uncached`. Were they free, breaking the cache would pay."""
    return uncached + CACHED_WEIGHT * cache_reads + OUTPUT_WEIGHT * output


@frozen(kw_only=True)
class OwnCache:
    """The tokens of a prompt that earlier calls of the same attempt could have cached."""

    messages: float = 0.0
    """In whole messages. It is exact if they are an earlier call's whole prompt."""
    text: float = 0.0
    """Up to about the first byte that differs."""
    most: float = 0.0
    """A read beyond this was of another attempt's cache."""
    extends: bool = False
    """The call keeps nearly all of an earlier one."""


@frozen(kw_only=True)
class Estimated:
    """One call's counts: the provider's where it gave them, else the likeliest."""

    prompt: float
    output: float
    own_cache: OwnCache
    most_prompt: float
    most_output: float
    """The two upper bounds, which equal the counts above where those are the provider's."""


@frozen(kw_only=True)
class Habits:
    """How a model and its provider behaved in the calls that did report. The defaults err high."""

    tokens_per_byte: float = 1 / 3
    mean_output: float = 250
    most_output: float = 1000
    reports_cache: bool = False
    hit_rates: Mapping[bool, float] = field(factory=dict)
    """The share of their own cache that calls did read, by `OwnCache.extends`."""

    @classmethod
    def of(cls, attempts: Iterable[Sequence[CallFigures]]) -> Habits:
        known: list[CallFigures] = []
        read, offered = Counter[bool](), dict.fromkeys((False, True), 0.0)
        for calls in attempts:
            known += [call for call in calls if call.prompt_tokens]
            for call, estimated in zip(calls, estimate(calls, cls()), strict=True):
                reads, own = call.cache_read_tokens or 0, estimated.own_cache
                if call.prompt_tokens and call.kind == "whole" and reads <= own.most:
                    read[own.extends] += reads
                    offered[own.extends] += own.messages
        outputs = [call.output_tokens for call in known if call.output_tokens is not None]
        if not outputs:
            return cls()
        tokens = sum(call.prompt_tokens or 0 for call in known)
        return cls(
            tokens_per_byte=tokens / sum(call.size for call in known),
            mean_output=fmean(outputs),
            most_output=max(outputs),
            reports_cache=any(call.cache_read_tokens is not None for call in known),
            hit_rates={kind: read[kind] / offered[kind] for kind in offered if offered[kind]},
        )

    def likely_reads(self, own: OwnCache) -> float:
        """What a call would have read, had no other attempt filled the cache.

        The measured rate stands for all that we cannot model: block sizes, minimums and misses.
        """
        if not self.reports_cache:
            return own.text
        return min(own.messages * self.hit_rates.get(own.extends, 1.0), own.most)


def estimate(calls: Sequence[CallFigures], habits: Habits) -> list[Estimated]:
    """For each of one attempt's calls. `habits` stand in where it has no call that reported."""
    counted = [call for call in calls if call.prompt_tokens]
    outputs = [call.output_tokens for call in calls if call.output_tokens is not None]
    mean_output = fmean(outputs) if outputs else habits.mean_output
    most_output = max(outputs, default=habits.most_output)
    found: list[Estimated] = []
    for call in calls:
        prompt = call.prompt_tokens or _prompt_tokens(call.size, counted, habits)
        own = OwnCache()
        if call.follows is not None:
            own = _own_cache(call, prompt, calls[call.follows], found[call.follows].prompt)
        most_prompt = call.prompt_tokens or own.messages + _MARGIN * (prompt - own.messages)
        if call.output_tokens is None:
            written = call.reply_size / _BYTES_PER_TOKEN
            output, most = max(mean_output, written), max(most_output, _MARGIN * written)
        else:
            output = most = call.output_tokens
        found.append(
            Estimated(
                prompt=prompt,
                output=output,
                own_cache=own,
                most_prompt=most_prompt,
                most_output=most,
            )
        )
    return found


def _prompt_tokens(size: int, counted: Sequence[CallFigures], habits: Habits) -> float:
    """Between the two calls nearest in size, or in proportion to the nearest."""
    points = [(call.size, call.prompt_tokens or 0) for call in counted]
    below = max((point for point in points if point[0] <= size), default=None)
    above = min((point for point in points if point[0] > size), default=None)
    if below and above:
        return below[1] + (above[1] - below[1]) * (size - below[0]) / (above[0] - below[0])
    if nearest := below or above:
        return size * nearest[1] / nearest[0]
    return size * habits.tokens_per_byte


def _own_cache(
    call: CallFigures, prompt: float, earlier: CallFigures, earlier_prompt: float
) -> OwnCache:
    density = earlier_prompt / earlier.size
    least_density = density / _DENSITY_SPREAD
    text_size = min(call.shared_text_size, call.size)
    # The rest of this prompt is new, and has some tokens whatever its text.
    most = prompt - least_density * (call.size - text_size)
    if call.shared_size == earlier.size == text_size:
        messages = text = min(earlier_prompt, prompt)
        if earlier.prompt_tokens:
            most = messages
    else:
        messages = min(density * call.shared_size, prompt)
        text = min(density * text_size, prompt)
        most = min(most, _DENSITY_SPREAD * text)
        if text_size < earlier.size:
            most = min(most, earlier_prompt - least_density * (earlier.size - text_size))
    return OwnCache(
        messages=messages,
        text=text,
        most=max(most, messages),
        extends=call.shared_size >= _NEARLY_ALL * earlier.size,
    )
