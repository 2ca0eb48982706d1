"""What a miner did to an attempt's requests, message by message."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from attrs import frozen

from soma_bench._model.work import Message
from soma_bench.files import dumps
from soma_bench.messages import as_chat, outline, text_of

LineKind = Literal["hunk", "minus", "plus", "context"]
ChangeKind = Literal["edited", "removed", "added"]

_LINE_KINDS: dict[str, LineKind] = {"@": "hunk", "-": "minus", "+": "plus"}
# Matching lines takes quadratic time.
_MOST_LINES_MATCHED = 2000


class DiffLine(NamedTuple):
    """One line of a diff. Its text keeps the leading sign."""

    kind: LineKind
    text: str


@frozen
class Change:
    """What a miner did to one message."""

    index: int
    """The message's place in the agent's list; for an added one, in the list that was sent."""
    role: str
    kind: ChangeKind
    diff: str
    """Unified diff lines, without file headers."""
    chars_before: int
    chars_after: int

    @property
    def lines(self) -> list[DiffLine]:
        """The lines of `diff`, each with its kind."""
        lines = self.diff.split("\n")
        return [DiffLine(_LINE_KINDS.get(line[:1], "context"), line) for line in lines]


@frozen
class CallChanges:
    """The changes in one call, as indices into `ChangeTracker.changes`."""

    new: list[int]
    """Those that no earlier call had."""
    repeated: list[int]


class _Pair(NamedTuple):
    """A message before and after the miner. None is a message that is not there."""

    place: int
    old: Message | None
    new: Message | None


class ChangeTracker:
    """Follows one attempt's calls, and works out each change only once.

    A miner makes most of its changes again in every call, and a reader wants to see each at the
    first call that had it.
    """

    def __init__(self) -> None:
        self.changes: list[Change] = []
        """Each distinct change so far, in the order in which they were first made."""
        self._numbers: dict[Change, int] = {}
        self._seen: dict[Hashable, list[tuple[_Pair, int]]] = defaultdict(list)
        self._edits: dict[int, _Pair] = {}

    def follow(self, asked: Sequence[Message], sent: Sequence[Message]) -> CallChanges:
        """Note the next call, as the agent asked for it and as it was sent."""
        known = len(self.changes)
        numbers = []
        added = Counter[Hashable]()
        for pair in self._differing_pairs(asked, sent):
            key: Hashable = pair.place
            if pair.old is None and pair.new is not None:
                # An added message, such as a closing notice, moves as the conversation grows.
                label = _label(pair.new)
                added[label] += 1
                key = (label, added[label])
            numbers.append(self._number_of(pair, key))
        return CallChanges(
            new=[number for number in numbers if number >= known],
            repeated=[number for number in numbers if number < known],
        )

    def _differing_pairs(self, before: Sequence[Message], after: Sequence[Message]) -> list[_Pair]:
        if len(before) == len(after):
            in_place = [
                _Pair(index, old, new)
                for index, (old, new) in enumerate(zip(before, after, strict=True))
                if old is not new and old != new
            ]
            if all(map(self._is_an_edit, in_place)):
                return in_place
        return [pair for pair in _matched(before, after) if pair.old != pair.new]

    def _is_an_edit(self, pair: _Pair) -> bool:
        """Whether the two are one message. Most pairs were judged at an earlier call already."""
        if self._edits.get(pair.place) == pair:
            return True
        assert pair.old is not None and pair.new is not None
        is_an_edit = outline(pair.old) == outline(pair.new)
        if is_an_edit:
            self._edits[pair.place] = pair
        return is_an_edit

    def _number_of(self, pair: _Pair, key: Hashable) -> int:
        for earlier, number in reversed(self._seen[key]):
            if (earlier.old, earlier.new) == (pair.old, pair.new):
                return number
        change = _change(pair)
        # When a cache mark moves, the messages differ from last time but the change does not.
        if change not in self._numbers:
            self._numbers[change] = len(self.changes)
            self.changes.append(change)
        self._seen[key].append((pair, self._numbers[change]))
        return self._numbers[change]


def _matched(before: Sequence[Message], after: Sequence[Message]) -> Iterator[_Pair]:
    """Pair the messages of two lists whose places do not correspond."""
    old_labels = [_label(message) for message in before]
    new_labels = [_label(message) for message in after]
    matcher = difflib.SequenceMatcher(None, old_labels, new_labels, autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for old, new in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            if old is not None and new is not None and _kind(before[old]) == _kind(after[new]):
                yield _Pair(old, before[old], after[new])
                continue
            if old is not None:
                yield _Pair(old, before[old], None)
            if new is not None:
                yield _Pair(new, None, after[new])


def _kind(message: Message) -> tuple[str, object]:
    """What no edit changes. So a summary is not shown as an edit of reasoning that is gone."""
    return outline(message).role, message.get("type", "message")


def _label(message: Message) -> Hashable:
    """What a message is still known by after an edit: its ids, or failing those its text."""
    found = outline(message)
    if found.call_ids or found.result_ids:
        return found
    if "type" in message and "id" in message:  # an item, such as reasoning, that may have no text
        return str(message["id"])
    return found.role, text_of(message.get("content"))


def _change(pair: _Pair) -> Change:
    old_parts = _in_chat_form(pair.old)
    new_parts = _in_chat_form(pair.new)
    old_text = _text(old_parts)
    new_text = _text(new_parts)
    if old_text != new_text:
        diff = _diff(old_text, new_text)
    else:  # the change is in a field that the text leaves out
        diff = _diff(dumps(pair.old, indent=True).decode(), dumps(pair.new, indent=True).decode())
    kind: ChangeKind = "edited"
    if pair.old is None:
        kind = "added"
    elif pair.new is None:
        kind = "removed"
    role = (old_parts or new_parts)[0]["role"]
    return Change(pair.place, role, kind, diff, len(old_text), len(new_text))


def _in_chat_form(message: Message | None) -> list[Message]:
    if message is None:
        return []
    return as_chat("chat", {"messages": [message]})


def _text(parts: list[Message]) -> str:
    lines = []
    for part in parts:
        lines += [part.get("reasoning_content"), part["content"]]
        for call in part.get("tool_calls", ()):
            lines.append(f"{call['function']['name']}({call['function']['arguments']})")
    return "\n".join(filter(None, lines))


def _diff(old_text: str, new_text: str) -> str:
    old = old_text.splitlines()
    new = new_text.splitlines()
    if min(len(old), len(new)) > _MOST_LINES_MATCHED:
        return "\n".join([f"-{line}" for line in old] + [f"+{line}" for line in new])
    with_file_headers = list(difflib.unified_diff(old, new, lineterm="", n=2))
    return "\n".join(with_file_headers[2:])
