"""Telling which message a miner made each of its own from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from soma_bench import Message
from soma_bench.messages import call_ids, outline


def origins(shown: list[Message], returned: list[Message]) -> list[int | None]:
    """For each returned message, the index of the shown one; None where that cannot be told.

    It never guesses by place, since a wrong guess would accuse the miner of adding text.
    """
    outlines = [outline(each) for each in shown]
    if outlines == [outline(each) for each in returned]:
        return list(range(len(shown)))
    unchanged = {id(each): index for index, each in enumerate(shown)}
    counts = Counter(outlines)
    unique = {each: index for index, each in enumerate(outlines) if counts[each] == 1}
    return [unchanged.get(id(each), unique.get(outline(each))) for each in returned]


def edited_pairs(
    shown: list[Message], returned: list[Message]
) -> Iterator[tuple[int, Message, Message]]:
    """Each message that stayed but was edited: its index among the shown ones, and both forms."""
    counts = Counter(call for message in shown for call in call_ids(message))
    callers = {call: index for index, each in enumerate(shown) for call in call_ids(each)}
    for new, index in zip(returned, origins(shown, returned), strict=True):
        # A reply that has lost some of its calls is still known by the others.
        by_call = (callers[call] for call in call_ids(new) if counts[call] == 1)
        place = next(by_call, None) if index is None else index
        if place is not None and new != shown[place]:
            yield place, shown[place], new
