"""Counting things by names that the agent chooses."""

from collections import Counter

_MOST_NAMES = 20
_LONGEST_NAME = 100  # characters
_THE_REST = "others"


class Tally:
    """It stays small enough for a row, whatever it is given."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, name: str) -> None:
        """Count one more of this name."""
        name = name[:_LONGEST_NAME]
        has_room = name in self._counts or len(self._counts) < _MOST_NAMES
        self._counts[name if has_room else _THE_REST] += 1

    @property
    def counts(self) -> dict[str, int]:
        """By name, in the order that they first came."""
        return dict(self._counts)
