"""The records of what a compressor did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from attrs import field, frozen

from soma_bench.changes._parts import Part, Text

ChangeKind = Literal["edited", "removed", "merged", "moved", "restored", "added", "withdrawn"]
"""A message is `merged` if its text went into a neighbour, and `restored` if it is sent as the
agent wrote it again. One that the compressor has `added` is `withdrawn` when it is left out."""

SpanKind = Literal["kept", "cut", "added"]


@frozen
class Entry:
    """One distinct part of the conversation, which any number of calls may hold."""

    message: int | None
    """Its message's number. For an added one, that of the agent's message after it.

    None for what an API keeps apart from the messages: the tools and the system prompt.
    """
    part: Part
    is_added: bool = False
    """The compressor wrote it."""


class Edit(NamedTuple):
    """The characters from `start` to `end` were cut, and `added` was put in their place."""

    start: int
    end: int
    added: str = ""


@frozen
class TextChange:
    """One text as the agent wrote it, and the edits that turn it into what was sent."""

    before: Text = field(repr=False)
    edits: tuple[Edit, ...] = ()

    def spans(self) -> Iterator[tuple[SpanKind, str]]:
        """All of both versions, in reading order."""
        text, position = self.before.text, 0
        found: list[tuple[SpanKind, str]] = []
        for start, end, added in self.edits:
            found += [("kept", text[position:start]), ("cut", text[start:end]), ("added", added)]
            position = end
        found.append(("kept", text[position:]))
        return (span for span in found if span[1])


@frozen(kw_only=True)
class Change:
    """How one part is sent from one call on, until the next change with the same `entry`.

    Its texts are compared with the agent's own, and not with what an earlier change left.
    """

    id: int
    """From 0 within the attempt, in order of calls and then of messages."""
    call: int
    kind: ChangeKind
    entry: int
    """An index into `ChangeTracker.entries`."""
    message: int | None
    """As in its `Entry`."""
    role: str
    source: str = ""
    """The command or file whose output it is; empty if it is no output."""
    texts: tuple[TextChange, ...] = ()
    beside: int | None = None
    """The message that it was merged into, or moved behind. None if it was moved to the start."""

    @property
    def cut(self) -> list[str]:
        """Each stretch of text that the model no longer gets here."""
        return [text for each in self.texts for kind, text in each.spans() if kind == "cut"]


@frozen
class CacheBreak:
    """The first place at which a call differs from the prompt that the provider has cached."""

    message: int | None
    """As in an `Entry`."""
    role: str
    cause: str
    """A clause that follows the message's name, such as "was removed after it had been sent"."""
    is_added: bool = False


@frozen
class CallChanges:
    """What is new at one call."""

    entries: list[int]
    """The agent's parts that no earlier call had, as indices into `ChangeTracker.entries`."""
    changes: list[Change]
    standing: int = 0
    """How many changes of earlier calls were made again."""
    cache_break: CacheBreak | None = None
    held: list[int] = field(factory=list, eq=False, repr=False)
    """All of the agent's parts in a call that was sent, old and new, in the form of `entries`."""
