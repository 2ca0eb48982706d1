"""Noticing a server that cuts long prompts in silence, as Ollama does."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from soma_bench._model.usage import CallFigures
from soma_bench.recording import Call

# Bytes that a prompt must gain. A count may also fall because a gateway has changed its host.
_GROWTH_FOR_SAME_COUNT, _GROWTH_FOR_LOWER_COUNT = 2000, 8000
_SMALLEST_WINDOW = 2000  # tokens
_BYTES_PER_TOKEN = 5  # on the high side
_DROPPED_WEIGHT = 8  # text that the agent dropped may have been far denser than what it added
_EDITED_BY_PROVIDER = ("context_management", "truncation")  # at the agent's own wish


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
    """A prompt that gains text must gain tokens."""

    def __init__(self) -> None:
        self._trends: dict[int, _Trend] = {}

    def check(self, call: Call, calls: Sequence[CallFigures]) -> str | None:
        """The evidence in words, if the latest call was truncated."""
        latest, tokens = calls[-1], calls[-1].prompt_tokens
        if not tokens or call.sent is None or any(map(call.sent.get, _EDITED_BY_PROVIDER)):
            return None
        trend = _Trend(peak=tokens)
        if latest.follows in self._trends and calls[latest.follows].host == latest.host:
            trend = _continued(self._trends[latest.follows], calls[latest.follows], latest)
        self._trends[len(calls) - 1] = trend
        if not trend.shows_truncation:
            return None
        gained = max(trend.gained_since_peak, trend.gained_at_same_count)
        return f"one grew by {gained:,} bytes, and its count went from {trend.peak:,} to {tokens:,}"


def _continued(trend: _Trend, earlier: CallFigures, latest: CallFigures) -> _Trend:
    tokens, output = latest.prompt_tokens or 0, earlier.output_tokens or 0
    rise = tokens - (earlier.prompt_tokens or 0)
    added, dropped = latest.size - latest.shared_size, earlier.size - latest.shared_size
    gained = added - dropped
    if added < _DROPPED_WEIGHT * dropped:
        forgettable: float = trend.forgettable + output
    else:
        new_tokens = max(0, gained - earlier.reply_size) / _BYTES_PER_TOKEN
        forgettable = trend.forgettable + min(output, rise - new_tokens)
    has_cause = forgettable >= 0
    starts_anew = tokens > trend.peak or (rise < 0 and has_cause)
    return _Trend(
        peak=tokens if starts_anew else trend.peak,
        has_grown=trend.has_grown or rise > 0,
        forgettable=max(0, forgettable),
        falls=0 if starts_anew else trend.falls + (rise < 0),
        gained_since_peak=0 if starts_anew else trend.gained_since_peak + gained,
        gained_at_same_count=0 if rise else trend.gained_at_same_count + gained,
        # With a cause, one equal count is chance. Two in a row are not.
        is_stuck=not rise and (not has_cause or trend.gained_at_same_count > 0),
    )
