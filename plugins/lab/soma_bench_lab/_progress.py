"""Telling the user how far a long command has got."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from soma_bench.terminal import say

_SECONDS_BETWEEN = 5
_T = TypeVar("_T")


def with_progress(items: Iterable[_T], words: Callable[[int], str]) -> Iterator[_T]:
    """The same items. `words` says that so many are done."""
    shown = time.monotonic()
    for done, item in enumerate(items):
        if done and time.monotonic() - shown > _SECONDS_BETWEEN:
            shown = time.monotonic()
            say(words(done))
        yield item
