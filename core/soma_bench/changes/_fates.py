"""What became of each of the agent's parts at one call."""

from __future__ import annotations

from typing import NamedTuple

from soma_bench.changes._alignment import Alignment
from soma_bench.changes._parts import Part
from soma_bench.changes._records import ChangeKind


class Fate(NamedTuple):
    """How a part was sent, if not as it was."""

    kind: ChangeKind
    sent: Part | None = None
    beside: int | None = None

    def is_like(self, other: Fate | None) -> bool:
        """Whether the two are one change. A part that is kept last follows another at each call."""
        if other is None or self.kind != other.kind:
            return False
        if self.sent is None or other.sent is None:
            return self.sent is other.sent and self.beside == other.beside
        if self.sent is other.sent:
            return True
        return self.sent == other.sent and self.sent.has_fields_of(other.sent)


def fates(call: Alignment) -> dict[int, Fate]:
    """By index among the agent's parts. Those that were sent as they were have none."""
    parts = call.asked.parts
    found = {}
    for position, (origin, new) in enumerate(zip(call.origins, call.sent, strict=True)):
        if origin is None:
            continue
        old = parts[origin]
        if position in call.moved:
            found[origin] = Fate("moved", new, call.number_before(position))
        elif old is not new and not (old == new and old.has_fields_of(new)):
            found[origin] = Fate("edited", new)
    if len(call.origins) - call.origins.count(None) == len(parts):
        return found
    gone = set(range(len(parts))).difference(call.origins)
    changed = list(found.items())
    found |= dict.fromkeys(gone, Fate("removed"))
    for origin, fate in changed:
        if fate.sent and len(fate.sent.text) > len(parts[origin].text):
            merged = Fate("merged", beside=call.asked.numbers[origin])
            found |= dict.fromkeys(_merged_into(origin, fate.sent, parts, gone), merged)
    return found


def _merged_into(origin: int, new: Part, parts: list[Part], gone: set[int]) -> list[int]:
    """The neighbours that are gone, but whose whole text this part has gained."""
    gained = new.text.replace(parts[origin].text, "", 1)
    found = []
    for step in (-1, 1):
        index = origin + step
        while index in gone:
            text = parts[index].text
            if text and text in gained:
                gained = gained.replace(text, "", 1)
                found.append(index)
            index += step
    return found
