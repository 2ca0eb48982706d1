"""Noticing a server that cuts long prompts in silence, as Ollama does."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench._model.results import CallFigures
from soma_bench.recording import Call, as_chat, messages_of

# Bytes that a prompt must gain. A count may also fall because a gateway has changed its host.
_GROWTH_FOR_SAME_COUNT, _GROWTH_FOR_LOWER_COUNT = 2000, 8000
_SMALLEST_WINDOW = 2000  # tokens
_DROPPED_WEIGHT = 8  # text that the agent dropped may have been far denser than what it added
_EDITED_BY_PROVIDER = ("context_management", "truncation")  # at the agent's own wish


class TruncationWatch:
    """A prompt that gains text must gain tokens."""

    def __init__(self) -> None:
        self._peaks: dict[int, tuple[int, int]] = {}
        """By a call's index: its conversation's highest count, and the bytes gained since."""
        self._has_grown = False
        self._has_reasoned = False

    def check(self, call: Call, calls: Sequence[CallFigures]) -> str | None:
        """The evidence in words, if the latest call was truncated."""
        latest, tokens = calls[-1], calls[-1].prompt_tokens
        reasoned_before = self._has_reasoned
        self._has_reasoned |= _has_reasoned(call)
        if not tokens or call.sent is None or any(map(call.sent.get, _EDITED_BY_PROVIDER)):
            return None
        self._peaks[len(calls) - 1] = (tokens, 0)
        if latest.follows not in self._peaks or calls[latest.follows].host != latest.host:
            return None
        peak, gained = self._peaks[latest.follows]
        added = latest.size - latest.shared_size
        dropped = calls[latest.follows].size - latest.shared_size
        if tokens > peak:
            self._has_grown = True
            return None
        # Providers forget earlier reasoning once the user speaks again.
        may_have_forgotten = reasoned_before and _ends_with_user(call)
        has_innocent_cause = may_have_forgotten or added < _DROPPED_WEIGHT * dropped
        if tokens < peak and has_innocent_cause:
            return None
        # With such a cause, one equal count is chance. Two in a row are not.
        may_be_chance = has_innocent_cause and not gained
        gained += added - dropped
        self._peaks[len(calls) - 1] = (peak, gained)
        needed = _GROWTH_FOR_SAME_COUNT if tokens == peak else _GROWTH_FOR_LOWER_COUNT
        # A small count that has never moved is a stub's, not a window's.
        is_stub = not self._has_grown and peak < _SMALLEST_WINDOW
        if gained < needed or may_be_chance or is_stub:
            return None
        return f"one grew by {gained:,} bytes, and its count went from {peak:,} to {tokens:,}"


def _has_reasoned(call: Call) -> bool:
    """Some providers hide it, and then the output is longer than the reply's text."""
    if "reasoning_content" in (call.reply or {}):
        return True
    return (call.usage.output_tokens or 0) > len(str(call.reply))


def _ends_with_user(call: Call) -> bool:
    last = messages_of(call.wire, call.request)[-1:]
    return any(each["role"] == "user" for each in as_chat("chat", {"messages": last}))
