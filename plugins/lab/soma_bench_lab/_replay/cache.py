"""A model of a provider's prefix cache, for one conversation."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from soma_bench.messages import shared_prefix
from soma_bench_lab._replay.counting import Counted

MINIMUM_TOKENS = 1024
"""A shorter prefix is never cached."""
LOOK_BACK_BLOCKS = 20
"""How far ahead of a marker an entry is still found."""


@frozen
class Charge:
    """A prompt's estimated tokens, and how many of them the cache serves or takes in."""

    prompt: int
    read: int = 0
    written: int = 0


class PrefixCache:
    """Entries end between messages, and never expire."""

    def __init__(self) -> None:
        self._keys: list[int] = []
        """One for each prefix of the latest prompt."""
        self._sizes: list[int] = []
        self._prompt: Sequence[Counted] = ()
        self._entries: set[int] = set()

    def automatic(self, prompt: Sequence[Counted]) -> Charge:
        """Any prefix of an earlier request is a hit, as at DeepSeek and before GPT-5.6."""
        self._advance(prompt)
        total = self._sizes[-1]
        for key, size in zip(reversed(self._keys), reversed(self._sizes), strict=True):
            if key in self._entries:
                return Charge(total, size, total - size)
            if size >= MINIMUM_TOKENS:
                self._entries.add(key)
        if total < MINIMUM_TOKENS:
            return Charge(total)
        return Charge(total, 0, total)

    def at_markers(self, prompt: Sequence[Counted], *, mark_last: bool) -> Charge:
        """Entries are written only at `cache_control` markers, and found only just before one."""
        self._advance(prompt)
        sizes = self._sizes
        marks = [index for index, each in enumerate(prompt) if each.marked]
        if mark_last:
            marks.append(len(prompt) - 1)
        marks = [index for index in marks if sizes[index] >= MINIMUM_TOKENS]
        if not marks:
            return Charge(sizes[-1])
        read = max(self._found_before(mark) for mark in marks)
        self._entries.update(self._keys[mark] for mark in marks)
        return Charge(sizes[-1], read, sizes[marks[-1]] - read)

    def _found_before(self, mark: int) -> int:
        """The size of the longest entry within a marker's reach."""
        blocks = 0
        for index in range(mark, -1, -1):
            if blocks >= LOOK_BACK_BLOCKS:
                break
            if self._keys[index] in self._entries:
                return self._sizes[index]
            blocks += self._prompt[index].blocks
        return 0

    def _advance(self, prompt: Sequence[Counted]) -> None:
        """Work out the key and size of each prefix that the last prompt lacked."""
        shared = shared_prefix(self._prompt, prompt, exact=True)
        del self._keys[shared:], self._sizes[shared:]
        key = size = 0
        if shared:
            key = self._keys[-1]
            size = self._sizes[-1]
        for each in prompt[shared:]:
            key = hash((key, each.digest))
            size += each.tokens
            self._keys.append(key)
            self._sizes.append(size)
        self._prompt = prompt
