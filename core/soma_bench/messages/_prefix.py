"""How much of one list of messages another repeats."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench._wires.cache_marks import unmarked


def shared_prefix(a: Sequence[object], b: Sequence[object], *, exact: bool = False) -> int:
    """How many leading messages are equal.

    A provider's cache ignores where the cache marks sit, and so does this unless it is `exact`.
    """
    length = min(len(a), len(b))
    if a[:length] == b[:length]:  # the usual case, and far quicker than the loop
        return length
    for index, (left, right) in enumerate(zip(a, b, strict=False)):
        if left is right or left == right:
            continue
        if exact or unmarked(left) != unmarked(right):
            return index
    return length
