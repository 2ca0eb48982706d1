"""Reading and writing requests, whose history is most of their bytes and mostly repeats.

Only what is new in a history is parsed, and one that no stage changed goes on as the very bytes
that the agent sent. The rest would be most of the time that the proxy adds to a call.
"""

from __future__ import annotations

import contextlib

import msgspec
from attrs import field, frozen

from soma_bench._wires.api import Body, Json
from soma_bench.files import dumps, loads

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


@frozen
class _History:
    text: bytes = field(repr=False)
    messages: list[object] = field(repr=False)
    last_start: int
    """Where the last message begins in `text`. Agents often replace that one."""


class Bodies:
    """For one attempt."""

    def __init__(self) -> None:
        self._latest: _History | None = None

    def read(self, raw: bytes, history_field: str) -> Json:
        """Raises `ValueError` for anything but a JSON object."""
        try:
            return {
                name: self._history(bytes(text)) if name == history_field else loads(bytes(text))
                for name, text in _FIELDS.decode(raw).items()
            }
        except (ValueError, RecursionError):
            body = loads(raw)  # which takes more than strict JSON, and says what is wrong
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
        return body

    def write(self, body: Body, history_field: str) -> bytes:
        latest = self._latest
        if latest and body.get(history_field) is latest.messages:
            with contextlib.suppress(TypeError):  # another field is not strict JSON
                return dumps({**body, history_field: msgspec.Raw(latest.text)})
        return dumps(body)

    def _history(self, text: bytes) -> object:
        latest, kept, rest = self._latest, [], text
        if latest and text.startswith(memoryview(latest.text)[: latest.last_start]):
            kept, rest = latest.messages[:-1], b"[" + text[latest.last_start :]
        if not rest.startswith(b"[") or not (added := _ITEMS.decode(rest)):
            return loads(text)
        messages = [*kept, *(loads(bytes(each)) for each in added)]
        self._latest = _History(text, messages, text.rindex(bytes(added[-1])))
        return messages
