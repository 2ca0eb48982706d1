"""Telling which message a miner made each of its own from."""

from __future__ import annotations

from collections import Counter

from soma_bench import Message
from soma_bench.messages import outline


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
