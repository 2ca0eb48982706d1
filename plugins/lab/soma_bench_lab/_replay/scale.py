"""From our estimate of a prompt to the provider's count."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean

from attrs import evolve, frozen

from soma_bench_lab._replay import least_squares
from soma_bench_lab._replay.cache import NOTHING, Size

Point = tuple[Size, float]
"""A prompt as we estimate it, and as the provider counted it."""
_Growth = tuple[float, float, float]
"""From one prompt to another: in estimated tokens, in messages, and in the provider's tokens."""

# How far each is likely to be from what was assumed. Where all messages are of one size, only
# these can say whether the provider counted more for their text or for their framing.
_FACTOR_SPREAD = 0.2
_PER_MESSAGE_SPREAD = 20
_MOST_FACTOR = 4
_MOST_HIDDEN_TOKENS = 2000  # in one message, such as reasoning that a log leaves out


@frozen
class Scale:
    """provider's tokens = factor * estimate + per_message * messages + overhead.

    The provider adds the overhead to each prompt, such as its rendering of tool schemas, and frames
    each message with ids and the like. Cutting text saves neither, so neither is in the factor.
    """

    factor: float = 1.0
    per_message: float = 0.0
    overhead: float = 0.0

    @classmethod
    def pooled(cls, conversations: Iterable[Sequence[Point]]) -> Scale:
        """From how the prompts of one model grew. The overhead is the agent's, so it has none."""
        return cls()._adjusted([row for points in conversations for row in _steps(points)])

    def fitted_to(self, points: Sequence[Point]) -> Scale:
        """Adjusted to one conversation, whose smallest prompt and total it then gives exactly."""
        least, least_counted = min(points)
        to_mean = (
            fmean(size.tokens for size, _ in points) - least.tokens,
            fmean(size.messages for size, _ in points) - least.messages,
            fmean(counted for _, counted in points) - least_counted,
        )
        sizes, counts = zip(*points, strict=True)
        if not to_mean[0] or not _is_plausible(to_mean):
            return self.with_total(sizes, sum(counts))
        scale = self._adjusted([*_steps(points), _weighed(to_mean, noise=0.01)])
        return evolve(scale, overhead=scale._missing(sizes, sum(counts)))

    def with_total(self, sizes: Sequence[Size], total: float) -> Scale:
        """For prompts of which only the sum is known. What we cannot see, no miner can cut."""
        missing = self._missing(sizes, total)
        if missing >= 0:
            return evolve(self, overhead=missing)
        return Scale(total / sum(size.tokens for size in sizes))

    def of(self, size: Size) -> float:
        """The overhead comes first in a prompt, so any start holds it."""
        if size == NOTHING:
            return 0.0
        tokens, messages = size
        return max(self.factor * tokens + self.per_message * messages + self.overhead, 0.0)

    def _missing(self, sizes: Sequence[Size], total: float) -> float:
        """What each of the prompts lacks without an overhead."""
        seen = sum(self.factor * each.tokens + self.per_message * each.messages for each in sizes)
        return (total - seen) / len(sizes)

    def _adjusted(self, rows: Sequence[_Growth]) -> Scale:
        """The best fit to the rows, which stays near this scale in what they leave open."""
        assumed = (
            _weighed((1, 0, self.factor), noise=_FACTOR_SPREAD),
            _weighed((0, 1, self.per_message), noise=_PER_MESSAGE_SPREAD),
        )
        rows = [*rows, *assumed]
        factor, per_message = least_squares.solve(rows) or (self.factor, self.per_message)
        if per_message < 0:  # it would make a message that was cut to a stub cost less than nothing
            (factor,) = least_squares.solve([(row[0], row[2]) for row in rows]) or (self.factor,)
            per_message = 0
        if not 1 / _MOST_FACTOR <= factor <= _MOST_FACTOR:
            return self
        return Scale(factor, per_message)


def _steps(points: Sequence[Point]) -> Iterable[_Growth]:
    for (earlier, earlier_count), (later, count) in pairwise(points):
        tokens = later.tokens - earlier.tokens
        growth = (tokens, later.messages - earlier.messages, count - earlier_count)
        if _is_plausible(growth):
            # Errors add up along a text: about 20 tokens in a short one, and 100 in 1,000.
            yield _weighed(growth, noise=math.sqrt(400 + 10 * abs(tokens)))


def _is_plausible(growth: _Growth) -> bool:
    """Otherwise something changed that we cannot see, such as tools that a log leaves out."""
    tokens, messages, counted = growth
    most = _MOST_FACTOR * abs(tokens) + _MOST_HIDDEN_TOKENS * abs(messages)
    return tokens * counted >= 0 and abs(counted) <= most


def _weighed(growth: _Growth, *, noise: float) -> _Growth:
    return growth[0] / noise, growth[1] / noise, growth[2] / noise
