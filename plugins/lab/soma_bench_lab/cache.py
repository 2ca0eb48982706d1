"""A model of a provider's prefix cache, for one conversation."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from soma_bench_lab.counting import Counted
from soma_bench_miner.messages import common_prefix

MINIMUM_TOKENS = 1024
LOOK_BACK_BLOCKS = 20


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
        return Charge(total, 0, total if total >= MINIMUM_TOKENS else 0)

    def at_markers(self, prompt: Sequence[Counted], *, mark_last: bool) -> Charge:
        """Entries are written only at `cache_control` markers, and found only just before one."""
        self._advance(prompt)
        keys, sizes = self._keys, self._sizes
        marks = [index for index, each in enumerate(prompt) if each.marked]
        marks += [len(prompt) - 1] * mark_last
        marks = [index for index in marks if sizes[index] >= MINIMUM_TOKENS]
        read = 0
        for index in marks:
            blocks = 0
            while index >= 0 and blocks < LOOK_BACK_BLOCKS:
                if keys[index] in self._entries:
                    read = max(read, sizes[index])
                    break
                blocks, index = blocks + prompt[index].blocks, index - 1
        self._entries.update(keys[index] for index in marks)
        return Charge(sizes[-1], read, sizes[marks[-1]] - read if marks else 0)

    def _advance(self, prompt: Sequence[Counted]) -> None:
        shared = common_prefix(self._prompt, prompt)
        del self._keys[shared:], self._sizes[shared:]
        key, size = (self._keys[-1], self._sizes[-1]) if shared else (0, 0)
        for each in prompt[shared:]:
            key, size = hash((key, each.digest)), size + each.tokens
            self._keys.append(key)
            self._sizes.append(size)
        self._prompt = prompt
