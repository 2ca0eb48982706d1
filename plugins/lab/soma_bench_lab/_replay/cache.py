"""A model of a provider's prefix cache: what it could serve of each prompt, and what it does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from attrs import frozen

from soma_bench.messages import shared_prefix
from soma_bench_lab._replay.counting import Counted

LOOK_BACK_BLOCKS = 20
"""How far ahead of a marker an entry is still found."""


# A replay makes these for every call of every miner, and tuples are quick to make and to pickle.
class Size(NamedTuple):
    """A prompt, or a start of one, in estimated tokens."""

    tokens: int
    messages: int


NOTHING = Size(0, -1)
"""Less than an empty preamble, which may stand for tools that a log leaves out."""


class Charge(NamedTuple):
    """A prompt, and the starts of it that a perfect cache would serve or take in."""

    prompt: Size
    repeated: Size
    """The longest that began an earlier prompt."""
    found: Size
    """The longest that its cache markers find. The same as `repeated` if it has no markers."""
    kept: Size
    """What is in the cache afterwards: all up to its last marker, or else the whole."""


@frozen(kw_only=True)
class CacheModel:
    """How a provider's cache falls short of a perfect one, in the provider's tokens."""

    minimum_tokens: int = 1024
    """A shorter start is never cached."""
    block_tokens: int = 1
    """Only whole blocks are."""
    miss_rate: float = 0.0
    """The share of what it could serve that it does not: expired, evicted, or on another host."""
    first_call_share: float = 0.0
    """What it serves of a conversation's first prompt, which others have left there."""
    bills_writes: bool | None = None
    """None if that is unknown. It is then taken to bill them for calls with markers."""

    def whole_blocks(self, tokens: float) -> int:
        """What can be cached of a start of this size."""
        size = round(tokens)
        size -= size % self.block_tokens
        return size if size >= self.minimum_tokens else 0


class PrefixCache:
    """A perfect cache for one conversation. Entries end between messages, and never expire."""

    def __init__(self) -> None:
        self._keys: list[int] = []
        """One for each prefix of the latest prompt."""
        self._sizes: list[Size] = []
        self._prompt: Sequence[Counted] = ()
        self._seen: set[int] = set()
        self._marked: set[int] = set()

    def automatic(self, prompt: Sequence[Counted]) -> Charge:
        """Any prefix of an earlier request is a hit, as at DeepSeek and before GPT-5.6."""
        repeated = self._advance(prompt)
        return Charge(self._sizes[-1], repeated, repeated, self._sizes[-1])

    def at_markers(self, prompt: Sequence[Counted], *, mark_last: bool) -> Charge:
        """Entries are written only at `cache_control` markers, and found only just before one."""
        marks = [index for index, each in enumerate(prompt) if each.marked]
        if mark_last:
            marks.append(len(prompt) - 1)
        return self.at(marks, prompt)

    def at(self, marks: Sequence[int], prompt: Sequence[Counted]) -> Charge:
        """The same with markers on these parts of the prompt, given in order."""
        repeated = self._advance(prompt)
        if not marks:
            return Charge(self._sizes[-1], repeated, NOTHING, NOTHING)
        found = max(map(self._found_before, marks))
        self._marked.update(self._keys[mark] for mark in marks)
        return Charge(self._sizes[-1], repeated, found, self._sizes[marks[-1]])

    def _found_before(self, mark: int) -> Size:
        """The longest entry within a marker's reach."""
        blocks = 0
        for index in range(mark, -1, -1):
            if blocks >= LOOK_BACK_BLOCKS:
                break
            if self._keys[index] in self._marked:
                return self._sizes[index]
            blocks += self._prompt[index].blocks
        return NOTHING

    def _advance(self, prompt: Sequence[Counted]) -> Size:
        """Note each prefix that the last prompt lacked. Returns the longest that is not new."""
        shared = shared_prefix(self._prompt, prompt, exact=True)
        del self._keys[shared:], self._sizes[shared:]
        key, repeated = 0, NOTHING
        if shared:
            key, repeated = self._keys[-1], self._sizes[-1]
        tokens = repeated.tokens
        for index in range(shared, len(prompt)):
            key = hash((key, prompt[index].digest))
            tokens += prompt[index].tokens
            size = Size(tokens, messages=index)  # the first part is the preamble
            if key in self._seen:
                repeated = size
            self._seen.add(key)
            self._keys.append(key)
            self._sizes.append(size)
        self._prompt = prompt
        return repeated
