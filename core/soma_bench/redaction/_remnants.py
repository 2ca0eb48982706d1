"""What is left of a long secret after a miner, an agent or a limit has cut through it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import field, frozen

from soma_bench.redaction._secrets import is_opaque

_SHORTEST = 16  # characters; fewer could match by chance, or be the prefix of a vendor's keys
_LONG_WORD = re.compile(r"[\w+/-]{24,}", re.ASCII)
_PLAIN_WORDS = re.compile(rb"[a-z_/-]+")  # such as `django-insecure-`, which may be common text
# Every JSON web token, and every private key of one kind, has the same long beginning.
_COMMON_BEGINNINGS = ("eyJ", "MII")
# The `n` of a JSON `\n` is no part of the secret, even if the secret had an `n` there.
_NOT_IN_AN_ESCAPE = rb"(?<!\\)(?<!\\u)(?<!\\u.)(?<!\\u..)(?<!\\u...)"


@frozen
class Remnants:
    """The beginnings and the ends of one random word in a secret."""

    _word: bytes = field(repr=False)

    @classmethod
    def of(cls, secret: str) -> Iterator[Remnants]:
        """For each such word in the secret."""
        for word in _LONG_WORD.findall(secret):
            if not word.startswith(_COMMON_BEGINNINGS) and is_opaque(word):
                yield cls(word.encode())

    def replaced(self, data: bytes, mark: bytes) -> bytes:
        """The bytes with the mark in place of each remnant."""
        word = self._word
        if word[:_SHORTEST] not in data and word[-_SHORTEST:] not in data:
            return data
        for size in range(len(word), _SHORTEST - 1, -1):
            for piece in (word[:size], word[-size:]):
                if piece in data and not _PLAIN_WORDS.fullmatch(piece):
                    data = re.sub(_NOT_IN_AN_ESCAPE + re.escape(piece), mark, data)
        return data
