"""Which of the agent's parts each part that was sent was made from, by content alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from attrs import frozen

from soma_bench.changes._anchors import Pair, gaps, matched
from soma_bench.changes._parts import Numbered, Part

# How sure it is that two parts are one message.
_UNLIKE, _SAME_ROLE, _SIMILAR, _SAME = 0, 1, 10, 20
_SHARE_OF_WORDS = 0.6
_SAME_OPENING = 40  # characters
_MOST_COMPARISONS = 5000


@frozen
class Alignment:
    """One call, as the agent asked for it and as it was sent."""

    asked: Numbered
    sent: list[Part]
    origins: Sequence[int | None]
    """For each sent part, its index in `asked`. None if the compressor wrote it."""
    moved: frozenset[int] = frozenset()
    """The indices in `sent` of the parts that have left their order."""

    def number_before(self, position: int) -> int | None:
        """That of the last of the agent's messages which is sent ahead of this position."""
        earlier = (self.origins[index] for index in reversed(range(position)))
        return next((self.asked.numbers[each] for each in earlier if each is not None), None)

    def number_at(self, position: int) -> int | None:
        """That of the sent part's message, or for an added one the number that it would have."""
        origin = self.origins[position] if position < len(self.sent) else None
        if origin is not None:
            return self.asked.numbers[origin]
        before = self.number_before(position)
        return 0 if before is None else before + 1


def aligned(asked: Numbered, sent: list[Part]) -> Alignment:
    """A part is known by the ids of its tool calls, by its text, or by the parts around it."""
    old = asked.parts
    old_labels, new_labels = [part.label for part in old], [part.label for part in sent]
    matcher = _GapMatcher(old, sent)
    if old_labels == new_labels or _are_edited_in_place(old_labels, new_labels, matcher):
        return Alignment(asked, sent, list(range(len(sent))))
    origins: list[int | None] = [None] * len(sent)
    pairs = matched(old_labels, new_labels, matcher.pairs)
    for origin, position in _slid_to_the_end(pairs, old_labels):
        origins[position] = origin
    gone = defaultdict(list)
    for origin in sorted(set(range(len(old))).difference(origins)):
        gone[old_labels[origin]].append(origin)
    moved = set()
    for position, label in enumerate(new_labels):
        if origins[position] is None and gone.get(label):
            origins[position] = gone[label].pop(0)
            moved.add(position)
    return Alignment(asked, sent, origins, frozenset(moved))


def _are_edited_in_place(old: list[Hashable], new: list[Hashable], matcher: _GapMatcher) -> bool:
    """The usual case, which needs no search: single parts are new, between two that are not."""
    if len(old) != len(new):
        return False
    places = {place for place, label in enumerate(new) if label != old[place]}
    return (
        not any(place + 1 in places for place in places)
        and {new[place] for place in places}.isdisjoint(old)
        and all(matcher.may_replace(place, place) for place in places)
    )


def _slid_to_the_end(pairs: list[Pair], labels: list[Hashable]) -> Iterator[Pair]:
    """Of equal messages around a gap, the later one is taken as kept: miners drop what is old."""
    free = len(labels) - 1
    for origin, position in reversed(pairs):
        if labels[free] == labels[origin]:
            origin = free
        yield origin, position
        free = origin - 1


class _GapMatcher:
    """Pairs the parts of a stretch in which ids and texts alone do not tell."""

    def __init__(self, old: list[Part], new: list[Part]) -> None:
        self._old, self._new = old, new

    @cached_property
    def _old_counts(self) -> Counter[Part]:
        return Counter(self._old)

    @cached_property
    def _new_counts(self) -> Counter[Part]:
        return Counter(self._new)

    def pairs(self, left: range, right: range) -> list[Pair]:
        if len(left) == len(right):
            in_place = self._credible(list(zip(left, right, strict=True)), left, right)
            if len(in_place) == len(left):
                return in_place
        is_small = len(left) * len(right) <= _MOST_COMPARISONS
        found = self._best(left, right) if is_small else self._in_one_pass(left, right)
        return self._credible(list(found), left, right)

    def _score(self, one: int, other: int) -> int:
        return _likeness(self._old[one], self._new[other])

    def _credible(self, pairs: list[Pair], left: range, right: range) -> list[Pair]:
        """Parts that share only a role are one message if nothing else changed around them.

        So are those whose new text stands in for several messages, as a placeholder does.
        """
        if len(left) == len(right) == len(pairs) == 1 and self.may_replace(*pairs[0]):
            return pairs
        sure = [pair for pair in pairs if self._is_sure(*pair)]
        alone = [
            (gap_left[0], gap_right[0])
            for gap_left, gap_right in gaps(sure, left, right)
            if len(gap_left) == len(gap_right) == 1
        ]
        return sorted(sure + [pair for pair in alone if self.may_replace(*pair)])

    def _is_sure(self, one: int, other: int) -> bool:
        old, new = self._old[one], self._new[other]
        if old == new or old.label == new.label:
            return True
        if not self.may_replace(one, other):
            return False
        return self._new_counts[new] > 1 or self._score(one, other) >= _SIMILAR

    def may_replace(self, one: int, other: int) -> bool:
        """A part that is just another of the agent's has moved here, and is no edit of this one."""
        new = self._new[other]
        if self._new_counts[new] <= self._old_counts[new]:
            return False
        old = self._old[one]
        return _can_be_one(old, new) and (not (old.ids and new.ids) or _are_one_call(old, new))

    def _best(self, left: range, right: range) -> Iterator[Pair]:
        """The pairs with the highest sum of scores. Of equally good ones, the latest."""
        totals = [[0] * (len(right) + 1) for _ in range(len(left) + 1)]
        for row, one in enumerate(left):
            above, here = totals[row], totals[row + 1]
            for column, other in enumerate(right):
                paired = above[column] + self._score(one, other)
                here[column + 1] = max(paired, above[column + 1], here[column])
        found = []
        row, column = len(left), len(right)
        while row and column:
            score = self._score(left[row - 1], right[column - 1])
            if score and totals[row][column] == totals[row - 1][column - 1] + score:
                row, column = row - 1, column - 1
                found.append((left[row], right[column]))
            elif totals[row][column] == totals[row - 1][column]:
                row -= 1
            else:
                column -= 1
        return reversed(found)

    def _in_one_pass(self, left: range, right: range) -> Iterator[Pair]:
        """From the end, where a compressor keeps most: each part is the nearest that is like it."""
        found = []
        for other in reversed(right):
            nearest = (one for one in reversed(left) if self._is_sure(one, other))
            if (one := next(nearest, None)) is not None:
                found.append((one, other))
                left = range(left.start, one)
        return reversed(found)


def _can_be_one(old: Part, new: Part) -> bool:
    return old.role == new.role and old.is_reasoning == new.is_reasoning


def _are_one_call(old: Part, new: Part) -> bool:
    """A reply may lose some of its calls, and a forwarding proxy may give calls other ids."""
    if not set(old.ids).isdisjoint(new.ids):
        return True
    return old.text == new.text


def _likeness(old: Part, new: Part) -> int:
    if not _can_be_one(old, new):
        return _UNLIKE
    if old.ids and new.ids:
        if old.ids == new.ids:
            return _SAME
        return _SIMILAR if _are_one_call(old, new) else _UNLIKE
    if old.texts == new.texts:
        return _SAME
    return _SIMILAR if _resembles(old, new) else _SAME_ROLE


def _resembles(old: Part, new: Part) -> bool:
    """Whether one begins as the other does, or is mostly made of the other's words."""
    shorter, longer = sorted((old, new), key=lambda part: len(part.text))
    if not shorter.words:
        return False
    if longer.text.startswith(shorter.text[:_SAME_OPENING]):
        return True
    shared = sum(map(len, shorter.words & longer.words))
    return shared >= _SHARE_OF_WORDS * sum(map(len, shorter.words))
