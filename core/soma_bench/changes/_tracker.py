"""Following an attempt's calls, to say of each change at which call it began."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from soma_bench._model.work import Message
from soma_bench.changes._alignment import Alignment, aligned
from soma_bench.changes._breaks import locate
from soma_bench.changes._comparing import as_added, compared, in_form_of
from soma_bench.changes._fates import Fate, fates
from soma_bench.changes._parts import Numbered, Part, PartReader, Prompt
from soma_bench.changes._records import CallChanges, Change, Entry, TextChange
from soma_bench.changes._sources import source_of
from soma_bench.messages import shared_prefix

# An agent and its sub-agents interleave their conversations.
_CONVERSATIONS_FOLLOWED = 8


class _Followed(NamedTuple):
    """The latest call of one conversation."""

    entries: list[int]
    call: Alignment
    added: dict[tuple[Part, int], int]
    """The entry of each part that the compressor wrote. Equal ones are counted."""


class ChangeTracker:
    """Follows one attempt. A miner makes most changes again in every call; each is noted once."""

    def __init__(self, redact: Callable[[str], str] = str) -> None:
        """Texts pass through `redact` before they are compared, since that moves their offsets."""
        self.entries: list[Entry] = []
        self.changes: list[Change] = []
        """All so far, by their `id`."""
        self._redact = redact
        self._reader = PartReader(redact)
        self._indices: dict[tuple[int | None, Part], int] = {}
        self._fates: dict[int, Fate] = {}
        """Of the entries that were changed when they were last sent."""
        self._recent: deque[_Followed] = deque(maxlen=_CONVERSATIONS_FOLLOWED)
        self._last = Numbered([], []), list[int]()

    def follow(
        self, call: int, asked: Prompt, sent: Prompt | None, *, breaks_cache: bool = False
    ) -> CallChanges:
        """Note the next call. `sent` is None if no compressor saw it, or it was never sent.

        Whether a call breaks the cache is for `PrefixTracker` to say. This finds where and why.
        """
        known = len(self.entries)
        old = self._reader.read(asked, "asked")
        entries = self._entries_of(old)
        new_entries = list(range(known, len(self.entries)))
        if sent is None:
            return CallChanges(new_entries, [])
        new = old.parts
        if sent is not asked:
            new = in_form_of(asked, sent, self._reader.read(sent, "sent").parts)
        now = _Followed(entries, aligned(old, new), {})
        earlier = self._take_continued(entries)
        self._recent.append(now)

        found = fates(now.call)
        begun = list(self._changed_fates(entries, found))
        standing = len(found) - sum(fate.kind != "restored" for _, fate in begun)
        of_added = list(self._added_or_withdrawn(now, earlier))
        standing += len(now.added) - sum(fate.kind == "added" for _, fate in of_added)
        changes = self._record(call, asked, begun + of_added)
        located = locate(earlier.call, now.call) if breaks_cache and earlier else None
        return CallChanges(new_entries, changes, standing, located, entries)

    def parts_of(self, message: Message) -> list[Part]:
        """A message that is in no prompt, such as the last reply, read as the entries are."""
        return self._reader.parts_of(message)

    def _entries_of(self, asked: Numbered) -> list[int]:
        last, last_entries = self._last
        same = shared_prefix(last.parts, asked.parts, exact=True)
        same = min(same, shared_prefix(last.numbers, asked.numbers, exact=True))
        entries = last_entries[:same]
        for key in zip(asked.numbers[same:], asked.parts[same:], strict=True):
            index = self._indices.setdefault(key, len(self.entries))
            if index == len(self.entries):
                self.entries.append(Entry(*key))
            entries.append(index)
        self._last = asked, entries
        return entries

    def _take_continued(self, entries: list[int]) -> _Followed | None:
        """The call that this one continues: the latest of those that share most with it."""
        shares = [shared_prefix(each.entries, entries, exact=True) for each in self._recent]
        if not shares:
            return None
        kept, index = max((share, index) for index, share in enumerate(shares))
        earlier = self._recent[index]
        # Tools and a system prompt are no sign, since sub-agents may have the same.
        ahead = earlier.call.asked.numbers[:kept].count(None)
        kept, replaced = kept - ahead, len(earlier.entries) - kept
        if replaced > kept:
            return None
        if replaced < kept:
            del self._recent[index]
        return earlier

    def _changed_fates(
        self, entries: list[int], found: dict[int, Fate]
    ) -> Iterator[tuple[int, Fate]]:
        now = {entries[index]: fate for index, fate in found.items()}
        for entry in (self._fates.keys() - now.keys()).intersection(entries):
            del self._fates[entry]
            yield entry, Fate("restored")
        for entry, fate in now.items():
            if not fate.is_like(self._fates.get(entry)):
                self._fates[entry] = fate
                yield entry, fate

    def _added_or_withdrawn(
        self, now: _Followed, earlier: _Followed | None
    ) -> Iterator[tuple[int, Fate]]:
        """An added part, such as a closing notice, stays one change wherever it moves."""
        before = earlier.added if earlier else {}
        counts = Counter[Part]()
        for position in [at for at, origin in enumerate(now.call.origins) if origin is None]:
            part = now.call.sent[position]
            counts[part] += 1
            key = part, counts[part]
            now.added[key] = before.get(key, len(self.entries))
            if key not in before:
                self.entries.append(Entry(now.call.number_at(position), part, is_added=True))
                yield now.added[key], Fate("added")
        yield from ((at, Fate("withdrawn")) for key, at in before.items() if key not in now.added)

    def _record(self, call: int, asked: Prompt, begun: list[tuple[int, Fate]]) -> list[Change]:
        known = len(self.changes)
        for index, fate in sorted(begun, key=lambda each: _order(self.entries[each[0]])):
            entry, source = self.entries[index], ""
            if entry.message is not None and not entry.is_added:
                source = source_of(entry.part, asked.messages[: entry.message], self._redact)
            change = Change(
                id=len(self.changes),
                call=call,
                kind=fate.kind,
                entry=index,
                message=entry.message,
                role=entry.part.role,
                source=source,
                texts=self._texts(entry.part, fate),
                beside=fate.beside,
            )
            self.changes.append(change)
        return self.changes[known:]

    def _texts(self, part: Part, fate: Fate) -> tuple[TextChange, ...]:
        if fate.kind == "added":
            return tuple(map(as_added, part.texts))
        if fate.kind in ("merged", "restored"):
            return tuple(map(TextChange, part.texts))
        return compared(part, fate.sent, self._redact)


def _order(entry: Entry) -> tuple[int, bool]:
    return -1 if entry.message is None else entry.message, not entry.is_added
