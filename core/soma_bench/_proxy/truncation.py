"""Noticing a server that cuts long prompts in silence."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen

from soma_bench._model.usage import CallFigures
from soma_bench._providers.requests import lets_provider_shorten
from soma_bench.recording import Call

# Bytes that a prompt must gain. A count may also fall because a gateway has changed its host.
_GROWTH_FOR_SAME_COUNT = 2000
_GROWTH_FOR_LOWER_COUNT = 8000
_SMALLEST_WINDOW = 2000  # tokens
_BYTES_PER_TOKEN = 5  # on the high side
_DROPPED_WEIGHT = 8  # text that the agent dropped may have been far denser than what it added


@frozen(kw_only=True)
class _Trend:
    """A conversation's counts of prompt tokens, up to one of its calls."""

    peak: int
    has_grown: bool = False
    forgettable: float = 0
    """Earlier output that is still counted. Providers may drop it later, if it was reasoning."""
    falls: int = 0
    """Since the peak, with no cause that we know."""
    gained_since_peak: int = 0
    """Bytes, as is the next."""
    gained_at_same_count: int = 0
    is_stuck: bool = False
    """The count has stayed exactly the same, and not by chance."""

    @property
    def shows_truncation(self) -> bool:
        if not self.has_grown and self.peak < _SMALLEST_WINDOW:  # a stub's count, not a window's
            return False
        if self.is_stuck and self.gained_at_same_count >= _GROWTH_FOR_SAME_COUNT:
            return True
        return self.falls > 1 and self.gained_since_peak >= _GROWTH_FOR_LOWER_COUNT


class TruncationWatch:
    """Follows one attempt's conversations: a prompt that gains text must gain tokens."""

    def __init__(self) -> None:
        self._trends: dict[int, _Trend] = {}

    def check(self, call: Call, calls: Sequence[CallFigures]) -> str | None:
        """The evidence in words, if the latest call was truncated."""
        latest = calls[-1]
        tokens = latest.prompt_tokens
        if not tokens or call.sent is None or lets_provider_shorten(call.sent):
            return None
        trend = _Trend(peak=tokens)
        # Hosts count in different ways, so a trend does not cross from one to another.
        if latest.follows in self._trends and calls[latest.follows].host == latest.host:
            trend = _continued(self._trends[latest.follows], calls[latest.follows], latest)
        self._trends[len(calls) - 1] = trend
        if not trend.shows_truncation:
            return None
        gained = max(trend.gained_since_peak, trend.gained_at_same_count)
        return f"one grew by {gained:,} bytes, and its count went from {trend.peak:,} to {tokens:,}"


def _continued(trend: _Trend, earlier: CallFigures, latest: CallFigures) -> _Trend:
    """The trend after `latest`, which continues the conversation of `earlier`."""
    tokens = latest.prompt_tokens or 0
    rise = tokens - (earlier.prompt_tokens or 0)
    gained = latest.size - earlier.size
    forgettable = trend.forgettable + _newly_forgettable(earlier, latest, rise)
    has_cause = forgettable >= 0
    following = evolve(
        trend,
        has_grown=trend.has_grown or rise > 0,
        forgettable=max(0, forgettable),
        falls=trend.falls + int(rise < 0),
        gained_since_peak=trend.gained_since_peak + gained,
        gained_at_same_count=0 if rise else trend.gained_at_same_count + gained,
        # With a cause, one equal count is chance. Two in a row are not.
        is_stuck=not rise and (not has_cause or trend.gained_at_same_count > 0),
    )
    if tokens > trend.peak or (rise < 0 and has_cause):
        return evolve(following, peak=tokens, falls=0, gained_since_peak=0)
    return following


def _newly_forgettable(earlier: CallFigures, latest: CallFigures, rise: int) -> float:
    """How much of the earlier call's output is in the new count. Below 0, the count lacks some."""
    output = earlier.output_tokens or 0
    added = latest.size - latest.shared_size
    dropped = earlier.size - latest.shared_size
    if added < _DROPPED_WEIGHT * dropped:
        return output
    new_tokens = max(0, added - dropped - earlier.reply_size) / _BYTES_PER_TOKEN
    return min(output, rise - new_tokens)
