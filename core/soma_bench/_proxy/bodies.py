"""Reading, writing and measuring requests, which mostly repeat the one before.

Parsing and encoding a whole history would be most of the time that the proxy adds to a call. So a
message or a field that has the same text as last time is not parsed again, and one that no stage
changed goes on as the agent wrote it. This works because no stage changes a request in place.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import field, frozen

from soma_bench._wires.api import Body, Json
from soma_bench.files import dumps
from soma_bench.files._json import decode, encode, value_at

_SPACE = re.compile(r"[ \t\n\r]*")

_Place = str | int
"""A field's name, or a message's index in the history."""


@frozen
class _Part:
    """An object or a list in a request, with the text that it was read from."""

    value: object = field(repr=False)
    text: str = field(repr=False)
    data: bytes = field(repr=False)
    """The same text, encoded."""


class Bodies:
    """Reads and writes the requests of one attempt."""

    def __init__(self) -> None:
        self._parts: dict[_Place, _Part] = {}
        """Those of the latest request."""

    def read(self, raw: bytes, history_field: str) -> Json:
        """Parse a request. Raises `ValueError` for anything but a JSON object."""
        reader = _Reader(decode(raw), self._parts)
        body = reader.request(history_field)
        self._parts = reader.parts
        return body

    def write(self, body: Body, history_field: str) -> bytes:
        """Encode a request, whatever the stages have made of it."""
        # By identity: it is instant, and equality would take `true` for 1.
        known = {id(part.value): part.data for part in self._parts.values()}

        def encoded(value: object) -> bytes:
            return known.get(id(value)) or dumps(value)

        fields = []
        for name, value in body.items():
            if name == history_field and isinstance(value, list):
                pieces = _listed(b"[", [[encoded(message)] for message in value], b"]")
            else:
                pieces = [encoded(value)]
            fields.append([dumps(name), b":", *pieces])
        # Joined only once, since each copy of a long history takes as long as all the rest.
        return b"".join(_listed(b"{", fields, b"}"))


def _listed(opening: bytes, items: list[list[bytes]], closing: bytes) -> list[bytes]:
    """The pieces of a JSON list or object, from the pieces of each of its items."""
    pieces = [opening]
    for index, item in enumerate(items):
        if index:
            pieces.append(b",")
        pieces += item
    return [*pieces, closing]


class ListSizer:
    """Gives `len(dumps(items))`, and encodes only the items that the last list lacked."""

    def __init__(self) -> None:
        # Each item is kept beside its size, so that no other object can get its id.
        self._sizes: dict[int, tuple[object, int]] = {}

    def size(self, items: Sequence[object]) -> int:
        """The bytes of the list as JSON."""
        earlier = self._sizes
        self._sizes = {
            id(item): earlier.get(id(item)) or (item, len(dumps(item))) for item in items
        }
        commas = max(len(items) - 1, 0)
        return len("[]") + commas + sum(self._sizes[id(item)][1] for item in items)


class _Reader:
    """Steps through a request's fields and messages. The JSON library parses each of them."""

    def __init__(self, text: str, earlier: dict[_Place, _Part]) -> None:
        self.parts: dict[_Place, _Part] = {}
        self._text = text
        self._earlier = earlier
        self._position = 0
        self._advance(0)

    def request(self, history_field: str) -> Json:
        if not self._skip("{"):
            raise ValueError("it is not an object")
        body: Json = {}
        for _ in self._items_until("}"):
            name = self._name()
            if name == history_field and self._skip("["):
                body[name] = [self._value(index) for index in self._items_until("]")]
            else:
                body[name] = self._value(name)
        if self._position < len(self._text):
            raise self._fault("Extra data")
        return body

    def _items_until(self, closing: str) -> Iterator[int]:
        """Stop before each item, for the caller to read it."""
        index = 0
        while not self._skip(closing):
            if index and not self._skip(","):
                raise self._fault(f"Expecting ',' or '{closing}'")
            yield index
            index += 1

    def _name(self) -> str:
        name, end = value_at(self._text, self._position)
        self._advance(end - self._position)
        if not isinstance(name, str) or not self._skip(":"):
            raise self._fault("Expecting a name and ':'")
        return name

    def _value(self, place: _Place) -> Any:
        start, part = self._position, self._earlier.get(place)
        if part is None or not self._text.startswith(part.text, start):
            value, end = value_at(self._text, start)
            text = self._text[start:end]
            part = _Part(value, text, encode(text))
        # Only these end on a mark of their own: a text that starts with 1 may be 11.
        if isinstance(part.value, (dict, list)):
            self.parts[place] = part
        self._advance(len(part.text))
        return part.value

    def _skip(self, mark: str) -> bool:
        is_there = self._text.startswith(mark, self._position)
        if is_there:
            self._advance(len(mark))
        return is_there

    def _advance(self, characters: int) -> None:
        """Move on by so many, and past any white space after them."""
        space = _SPACE.match(self._text, self._position + characters)
        assert space
        self._position = space.end()

    def _fault(self, cause: str) -> ValueError:
        return json.JSONDecodeError(cause, self._text, self._position)
