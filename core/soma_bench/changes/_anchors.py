"""Matching two sequences by the items that are sure to correspond, in nearly linear time."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

Pair = tuple[int, int]
GapMatcher = Callable[[range, range], Iterable[Pair]]

# An item that repeats in the whole may be unique in a gap. Each round reads the gaps again.
_ROUNDS = 3


def matched(old: Sequence[Hashable], new: Sequence[Hashable], in_gap: GapMatcher) -> list[Pair]:
    """The indices of corresponding items, rising on both sides.

    Equal ends are matched first, then the items that each side has once. `in_gap` gets the rest.
    """

    def within(left: range, right: range, rounds: int) -> Iterator[Pair]:
        head = _equal_run(old, new, left, right)
        tail = _equal_run(old, new, left[head:][::-1], right[head:][::-1])
        yield from zip(left[:head], right[:head], strict=True)
        inner = left[head : len(left) - tail], right[head : len(right) - tail]
        if all(inner):
            anchors = _unique_pairs(old, new, *inner) if rounds else []
            if anchors:
                for gap_left, gap_right in gaps(anchors, *inner):
                    yield from within(gap_left, gap_right, rounds - 1)
                yield from anchors
            else:
                yield from in_gap(*inner)
        yield from zip(left[len(left) - tail :], right[len(right) - tail :], strict=True)

    return sorted(within(range(len(old)), range(len(new)), _ROUNDS))


def gaps(pairs: Iterable[Pair], left: range, right: range) -> Iterator[tuple[range, range]]:
    """Each stretch between the pairs in which either side has an item."""
    old_start, new_start = left.start, right.start
    for old_end, new_end in [*pairs, (left.stop, right.stop)]:
        if old_end > old_start or new_end > new_start:
            yield range(old_start, old_end), range(new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1


def _equal_run(old: Sequence[Hashable], new: Sequence[Hashable], left: range, right: range) -> int:
    length = 0
    for one, other in zip(left, right, strict=False):
        if old[one] is not new[other] and old[one] != new[other]:
            break
        length += 1
    return length


def _unique_pairs(
    old: Sequence[Hashable], new: Sequence[Hashable], left: range, right: range
) -> list[Pair]:
    olds, news = old[left.start : left.stop], new[right.start : right.stop]
    old_counts, new_counts = Counter(olds), Counter(news)
    places = dict(zip(olds, left, strict=True))
    pairs = [
        (places[item], index)
        for item, index in zip(news, right, strict=True)
        if new_counts[item] == 1 and old_counts.get(item) == 1
    ]
    return _longest_rising(pairs)


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    """The most pairs that keep their order on both sides. They already rise on the right."""
    ends: list[Pair] = []
    previous: dict[Pair, Pair | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair)
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    found = []
    last = ends[-1] if ends else None
    while last:
        found.append(last)
        last = previous[last]
    return found[::-1]
