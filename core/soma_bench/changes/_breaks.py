"""At which of the agent's messages a call broke the prompt cache, and why."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench._model.work import Message
from soma_bench.changes._alignment import Alignment, aligned
from soma_bench.changes._parts import PartReader, Prompt
from soma_bench.changes._records import CacheBreak
from soma_bench.messages import result_ids
from soma_bench.recording import PrefixBreak


class Numbering:
    """Gives places in what one attempt sent the numbers that the agent's own list has for them."""

    def __init__(self) -> None:
        self._reader = PartReader()

    def of_break(self, found: PrefixBreak) -> int:
        """The message at which a call broke the cache."""
        place = found.message
        if _is_edited_in_place(found):  # the usual case needs no alignment
            return place
        earlier = self._aligned(found.earlier_asked, found.earlier)
        located = locate(earlier, self._aligned(found.asked, found.sent))
        return place if located is None or located.message is None else located.message

    def of_sent(self, asked: Sequence[Message], sent: Sequence[Message], place: int) -> int:
        """The message from which `sent[place]` was made, or else the one that it stands before."""
        call = self._aligned(asked, sent)
        position = len(self._reader.read(Prompt("chat", sent[:place]), "sent").parts)
        return call.number_at(position) or 0

    def _aligned(self, asked: Sequence[Message], sent: Sequence[Message]) -> Alignment:
        # Messages of all APIs are read alike, and there is no body to read.
        old = self._reader.read(Prompt("chat", asked), "asked")
        return aligned(old, self._reader.read(Prompt("chat", sent), "sent").parts)


def _is_edited_in_place(found: PrefixBreak) -> bool:
    """Whether its id, or its unchanged neighbours, show that the message has kept its number."""
    asked, sent, place = found.asked, found.sent, found.message
    if len(asked) != len(sent) or not 0 < place < len(sent) - 1:
        return False
    if result_ids(sent[place]):
        lists = (found.earlier, asked)
        return all(result_ids(each[place]) == result_ids(sent[place]) for each in lists)
    return found.earlier[place] == asked[place] and all(
        sent[each] == asked[each] for each in (place - 1, place + 1)
    )


def locate(earlier: Alignment, now: Alignment) -> CacheBreak | None:
    """Where `now` stops repeating what `earlier` sent. None if it repeats all of it."""
    position = _shared(earlier, now)
    if position == len(earlier.sent):
        return None
    was = earlier.origins[position]
    has_part = position < len(now.sent)
    origin = now.origins[position] if has_part else None

    def at(call: Alignment, cause: str) -> CacheBreak:
        is_added = call.origins[position] is None
        return CacheBreak(call.number_at(position), call.sent[position].role, cause, is_added)

    if origin is not None and origin < len(earlier.asked.parts) and origin not in earlier.origins:
        return at(now, "was restored, after an earlier call had left it out")
    if was is None:
        if earlier.sent[position] in now.sent[position:]:
            return at(earlier, "is the miner's own, and has moved")
        return at(earlier, "is the miner's own, and was rewritten or dropped")
    if was not in now.origins:
        return at(earlier, "was removed after it had been sent")
    if origin is None:
        return at(now, "was put ahead of messages that had been sent")
    if origin != was:
        return at(now, "was moved ahead of messages that had been sent")
    original, sent = now.asked.parts[origin], now.sent[position]
    if sent == original and sent.has_fields_of(original):
        return at(now, "was restored, after an earlier call had changed it")
    if earlier.sent[position] == original:
        return at(now, "was edited after it had been sent whole")
    return at(now, "was edited again, in another way")


def _shared(earlier: Alignment, now: Alignment) -> int:
    for position, (old, new) in enumerate(zip(earlier.sent, now.sent, strict=False)):
        if old is not new and not (old == new and old.has_fields_of(new)):
            return position
    return min(len(earlier.sent), len(now.sent))
