"""What was cut from a text and what was put in: by lines first, and then within the lines."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import accumulate, pairwise

from soma_bench.changes._anchors import Pair, gaps, matched
from soma_bench.changes._records import Edit
from soma_bench.steps import COLOUR_CODE

_WORD = re.compile(rf"{COLOUR_CODE.pattern}|\w+|[ \t]+|.", re.DOTALL)  # a colour code is one
_MOST_COMPARISONS = 2500
"""Beyond this a gap is matched in one pass, since comparing all with all takes quadratic time."""
_LOOK_AHEAD = 8
_NO_ACCIDENT = 12
"""So many equal characters in a row were kept. Fewer may be a word of the miner's marker."""
_NO_ACCIDENT_AT_AN_END = 4
_PASSAGE = 48
_LONGEST_MARKER = 200
_MOSTLY = 0.7


def edits_between(before: str, after: str) -> tuple[Edit, ...]:
    """In order. Applying them to `before` gives `after`."""
    if before == after:
        return ()
    new_lines = after.splitlines(keepends=True)
    if len(after) <= _LONGEST_MARKER and not any(line in before for line in new_lines):
        return tuple(_within_lines(before, after))
    old_lines = before.splitlines(keepends=True)
    found = _refined(before, _differences(old_lines, new_lines))
    # What is left of a shortened line may equal another line, and is then matched with that.
    if len(found) > 1:
        found = min(found, [_between_equal_ends(before, after)], key=_oddness)
    if len(old_lines) == len(new_lines) and any(each.added for each in found):
        found = min(_refined(before, _line_for_line(old_lines, new_lines)), found, key=_oddness)
    return tuple(found)


def _oddness(edits: list[Edit]) -> tuple[int, int]:
    """Of two ways to make one text from another, a miner took the one that puts in less.

    Spacing does not count, since any text has a blank line like those around a marker.
    """
    return sum(len(word) for each in edits for word in each.added.split()), len(edits)


def _refined(before: str, of_lines: Iterator[Edit]) -> list[Edit]:
    found: list[Edit] = []
    for start, end, added in of_lines:
        found += _shifted(_within_lines(before[start:end], added), start)
    return found


def _line_for_line(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    for start, one, other in zip(accumulate(map(len, old), initial=0), old, new, strict=False):
        yield Edit(start, start + len(one), other)


def _between_equal_ends(old: str, new: str) -> Edit:
    head, tail = _equal_ends(old, new)
    return Edit(head, len(old) - tail, new[head : len(new) - tail])


def _shifted(edits: list[Edit], by: int) -> list[Edit]:
    return [Edit(start + by, end + by, added) for start, end, added in edits]


def _differences(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    offsets = [0, *accumulate(map(len, old))]
    pairs = matched(old, new, partial(_in_gap, old, new))
    for left, right in gaps(pairs, range(len(old)), range(len(new))):
        yield Edit(offsets[left.start], offsets[left.stop], "".join(new[right.start : right.stop]))


def _in_gap(old: Sequence[str], new: Sequence[str], left: range, right: range) -> Iterator[Pair]:
    olds, news = old[left.start : left.stop], new[right.start : right.stop]
    if set(news).isdisjoint(olds):
        return
    if len(olds) * len(news) > _MOST_COMPARISONS:
        yield from ((left[one], right[other]) for one, other in _in_one_pass(olds, news))
        return
    for one, other, size in SequenceMatcher(None, olds, news, autojunk=False).get_matching_blocks():
        yield from zip(left[one : one + size], right[other : other + size], strict=True)


def _in_one_pass(old: Sequence[str], new: Sequence[str]) -> Iterator[Pair]:
    """Each new item is the next old one like it, unless that leaves too few for the rest."""
    places = defaultdict(list)
    for index, item in enumerate(old):
        places[item].append(index)
    known = [index for index, item in enumerate(new) if item in places]
    position = 0
    for count, index in enumerate(known):
        alike = places[new[index]]
        found = bisect_left(alike, position)
        to_spare = max((len(old) - position) - (len(known) - count), 0)
        if found < len(alike) and alike[found] - position <= to_spare + _LOOK_AHEAD:
            yield alike[found], index
            position = alike[found] + 1


def _within_lines(old: str, new: str) -> list[Edit]:
    if old == new:
        return []
    if not old or not new:
        return [Edit(0, len(old), new)]
    head, tail = _equal_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if not (landmark := _landmark(old, new)):
        return _shifted(_by_words(old, new), head)
    there, here = landmark
    left, right = _within_lines(old[:there], new[:here]), _within_lines(old[there:], new[here:])
    return _shifted(left, head) + _shifted(right, head + there)


def _equal_ends(old: str, new: str) -> Pair:
    """The characters kept at each end. A few may be a marker's, unless they are a whole line."""
    head = _common_start(old, new)
    room = min(len(old), len(new)) - head
    tail = _common_start(old[len(old) - room :][::-1], new[len(new) - room :][::-1])
    if head + tail >= _MOSTLY * min(len(old), len(new)):
        return head, tail
    if head < _NO_ACCIDENT_AT_AN_END and not new.startswith("\n", head):
        head = 0
    if tail < _NO_ACCIDENT_AT_AN_END and not new.endswith("\n", 0, len(new) - tail):
        tail = int(old[head:].endswith("\n") and new[head:].endswith("\n"))
    return head, tail


def _landmark(old: str, new: str) -> Pair | None:
    """The middle of a passage that both have once. In a line of JSON, single words tell nothing."""
    for quarter in (2, 1, 3):
        here = len(new) * quarter // 4
        passage = new[here : here + _PASSAGE]
        if len(passage) == _PASSAGE and old.count(passage) == new.count(passage) == 1:
            return old.index(passage) + _PASSAGE // 2, here + _PASSAGE // 2
    return None


def _common_start(one: str, other: str) -> int:
    """By halving, which leaves the comparing of a long text to `startswith`."""
    if one[:1] != other[:1]:
        return 0
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if one.startswith(other[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def _by_words(old: str, new: str) -> list[Edit]:
    if not old or not new or _is_a_marker(new, old):
        return [Edit(0, len(old), new)]
    edits = list(_differences(_WORD.findall(old), _WORD.findall(new)))
    added = sum(len(each.added) for each in edits)
    if len(new) - added >= _MOSTLY * len(new):  # as when single words are dropped
        return edits
    return _without_accidents(edits, old)


def _is_a_marker(new: str, old: str) -> bool:
    """Whether it is short and mostly new, which spares splitting a long cut into words."""
    if len(new) > _LONGEST_MARKER:
        return False
    words = new.split()
    return sum(len(each) for each in words if each in old) < sum(map(len, words)) / 2


def _without_accidents(edits: list[Edit], old: str) -> list[Edit]:
    """Edits that have only a few characters between them become one."""
    groups = [[edits[0]]]
    for last, edit in pairwise(edits):
        if edit.start - last.end < _NO_ACCIDENT:
            groups[-1] += [Edit(last.end, edit.start, old[last.end : edit.start]), edit]
        else:
            groups.append([edit])
    return [
        Edit(group[0].start, group[-1].end, "".join(each.added for each in group))
        for group in groups
    ]
