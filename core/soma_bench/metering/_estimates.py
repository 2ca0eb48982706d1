"""Filling in what the provider did not say of a call, from its size and its neighbours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from attrs import field, frozen

from soma_bench._model.usage import CallFigures

BYTES_PER_TOKEN = 4
_DENSITY_SPREAD = 2
"""One part of a prompt may have this many times more or fewer tokens to a byte than the whole."""
_MARGIN = 1.25
"""An upper bound is this many times the estimate."""
_NEARLY_ALL = 0.9


class OwnCache(NamedTuple):
    """The tokens of a prompt that earlier calls of the same attempt could have cached."""

    messages: float = 0.0
    """In whole messages. It is exact if they are an earlier call's whole prompt."""
    text: float = 0.0
    """Up to about the first byte that differs."""
    most: float = 0.0
    """A read beyond this was of another attempt's cache."""
    extends: bool = False
    """The call keeps nearly all of an earlier one."""


_NO_CACHE = OwnCache()


class Estimated(NamedTuple):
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

    def likely_reads(self, own: OwnCache) -> float:
        """What a call would have read, had no other attempt filled the cache.

        The measured rate stands for all that we cannot model: block sizes, minimums and misses.
        """
        if not self.reports_cache:
            return own.text
        return min(own.messages * self.hit_rates.get(own.extends, 1.0), own.most)


def estimate_all(attempts: Sequence[Sequence[CallFigures]]) -> tuple[Habits, list[list[Estimated]]]:
    """The habits that these attempts show, and by those an estimate for each call of each."""
    first = [_estimate(calls, Habits()) for calls in attempts]
    habits = _habits_of(attempts, first)
    # Habits make no difference to an attempt whose calls have all reported.
    return habits, [
        found if all(map(_has_reported, calls)) else _estimate(calls, habits)
        for calls, found in zip(attempts, first, strict=True)
    ]


def _has_reported(call: CallFigures) -> bool:
    return bool(call.prompt_tokens) and call.output_tokens is not None


def _habits_of(
    attempts: Sequence[Sequence[CallFigures]], estimates: Sequence[Sequence[Estimated]]
) -> Habits:
    known: list[CallFigures] = []
    read = {False: 0, True: 0}
    offered = {False: 0.0, True: 0.0}
    for calls, found in zip(attempts, estimates, strict=True):
        known += [call for call in calls if call.prompt_tokens]
        for call, estimated in zip(calls, found, strict=True):
            reads = call.cache_read_tokens or 0
            own = estimated.own_cache
            # A call that read another attempt's cache says nothing about its own.
            if call.prompt_tokens and call.kind == "whole" and reads <= own.most:
                read[own.extends] += reads
                offered[own.extends] += own.messages
    outputs = [call.output_tokens for call in known if call.output_tokens is not None]
    if not outputs:
        return Habits()
    tokens = sum(call.prompt_tokens or 0 for call in known)
    return Habits(
        tokens_per_byte=tokens / sum(call.size for call in known),
        mean_output=fmean(outputs),
        most_output=max(outputs),
        reports_cache=any(call.cache_read_tokens is not None for call in known),
        hit_rates={kind: read[kind] / offered[kind] for kind in offered if offered[kind]},
    )


def _estimate(calls: Sequence[CallFigures], habits: Habits) -> list[Estimated]:
    """For each of one attempt's calls. `habits` stand in where it has no call that reported."""
    counted = [call for call in calls if call.prompt_tokens]
    outputs = [call.output_tokens for call in calls if call.output_tokens is not None]
    mean_output = fmean(outputs) if outputs else habits.mean_output
    most_output = max(outputs, default=habits.most_output)
    found: list[Estimated] = []
    for call in calls:
        prompt = call.prompt_tokens or _prompt_tokens(call.size, counted, habits)
        own = _NO_CACHE
        if call.follows is not None:
            own = _own_cache(call, prompt, calls[call.follows], found[call.follows].prompt)
        most_prompt = call.prompt_tokens or own.messages + _MARGIN * (prompt - own.messages)
        if call.output_tokens is None:
            written = call.reply_size / BYTES_PER_TOKEN
            output = max(mean_output, written)
            most = max(most_output, _MARGIN * written)
        else:
            output = most = call.output_tokens
        found.append(Estimated(prompt, output, own, most_prompt, most))
    return found


class _Point(NamedTuple):
    size: int
    tokens: int


def _prompt_tokens(size: int, counted: Sequence[CallFigures], habits: Habits) -> float:
    """Between the two calls nearest in size, or in proportion to the nearest."""
    points = [_Point(call.size, call.prompt_tokens or 0) for call in counted]
    below = max((point for point in points if point.size <= size), default=None)
    above = min((point for point in points if point.size > size), default=None)
    if below and above:
        rise = (above.tokens - below.tokens) * (size - below.size) / (above.size - below.size)
        return below.tokens + rise
    if nearest := below or above:
        return size * nearest.tokens / nearest.size
    return size * habits.tokens_per_byte


def _own_cache(
    call: CallFigures, prompt: float, earlier: CallFigures, earlier_prompt: float
) -> OwnCache:
    """What `earlier`, the call that shares most with this one, could have cached for it."""
    density = earlier_prompt / earlier.size
    least_density = density / _DENSITY_SPREAD
    text_size = min(call.shared_text_size, call.size)
    # The rest of this prompt is new, and has some tokens whatever its text.
    most = prompt - least_density * (call.size - text_size)
    if call.shared_size == earlier.size == text_size:  # it repeats all of the earlier prompt
        messages = text = min(earlier_prompt, prompt)
        if earlier.prompt_tokens:  # the provider counted that, so there is no doubt
            most = messages
    else:
        messages = min(density * call.shared_size, prompt)
        text = min(density * text_size, prompt)
        most = min(most, _DENSITY_SPREAD * text)
        if text_size < earlier.size:  # what it lacks of the earlier prompt had tokens too
            most = min(most, earlier_prompt - least_density * (earlier.size - text_size))
    extends = call.shared_size >= _NEARLY_ALL * earlier.size
    return OwnCache(messages, text, max(most, messages), extends)
