"""Following the provider's reply to one call as its bytes arrive."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from soma_bench._providers import errors, hosts
from soma_bench._providers.errors import Circumstances, Meaning, ProviderError
from soma_bench._providers.usage import raw_usage
from soma_bench._proxy.sse import EventParser
from soma_bench._wires.api import ODD_SHAPE, Api, Body, Json, Progress
from soma_bench.files import loads

# An error or a finish reason, the usage, the closing event, and one that a gateway may add.
_CLOSING_EVENTS = 4
_END_OF_STREAM = b"[DONE]"  # gateways send it on any API


class Reply:
    """One reply, while it arrives and afterwards.

    On the event loop it reads only what decides whether to relay. `body` does the rest, later.
    """

    def __init__(self, api: Api) -> None:
        self.api = api
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.progress = Progress.OPENED
        self.host: str | None = None
        self.error: object = None
        """One that came with a good status."""
        self._hides_error = False
        self.transport_error: ProviderError | None = None
        self.may_be_billed = True
        self.is_stream: bool | None = None
        self._parser = EventParser()
        self._events: list[bytes] = []
        self._chunks: list[bytes] = []
        self._whole: object = None

    @property
    def is_refusal(self) -> bool:
        """Whether its HTTP status is not a success."""
        return self.status is not None and self.status >= 300

    @property
    def was_stale(self) -> bool:
        """The connection closed at once, with no answer."""
        if self.transport_error is None or self.may_be_billed:
            return False
        return self.transport_error.meaning is Meaning.PASSING

    @property
    def shows_its_error(self) -> bool:
        """Whether an agent would notice that this reply failed, and not take it for a whole one."""
        return self.is_refusal or (bool(self.error) and not self._hides_error)

    def fault(self, circumstances: Circumstances) -> ProviderError | None:
        """What is wrong with the reply, once it has ended."""
        if self.status is not None and self.is_refusal:
            return errors.of_status(self.status, self.body() or "", self.headers, circumstances)
        if self.error:
            return errors.inside_reply(self.error, circumstances)
        if self.transport_error or self.progress >= Progress.FINISHED:
            return self.transport_error
        if "html" in self.headers.get("content-type", ""):
            self.may_be_billed = False
            message = "The provider answered with a web page."
            return ProviderError(Meaning.UNREACHABLE, message, remedy="Check --base-url.")
        return ProviderError(Meaning.PASSING, "The provider's reply ended before it was complete.")

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the body."""
        # The first byte tells a stream from a whole body; some servers mislabel the type.
        if self.is_stream is None and chunk.strip():
            self.is_stream = not self.is_refusal and not chunk.lstrip().startswith(b"{")
        if self.is_stream:
            self._read_events(self._parser.feed(chunk))
        else:
            self._chunks.append(chunk)

    def end(self) -> None:
        """No more bytes will come."""
        if self.is_stream:
            self._read_events(self._parser.finish())
            return
        data = b"".join(self._chunks)
        self._chunks = []
        try:
            self._whole = loads(data)
        except ValueError:  # an error page, say
            self._whole = data.decode(errors="replace").strip() or None
        if isinstance(self._whole, dict) and not self.is_refusal:
            with contextlib.suppress(*ODD_SHAPE):
                self._inspect(self._whole)
                if self.api.is_whole(self._whole):
                    self.progress = Progress.CLOSED

    def body(self) -> object:
        """All that came: JSON, or else text. A stream is joined, on the first call."""
        if self._events:
            events = [_event(data) for data in self._events]
            self._events = []
            self._whole = self.api.assemble([event for event in events if event])
        return self._whole

    def _read_events(self, events: list[bytes]) -> None:
        """Whatever ends a reply is among its last events, so the middle of a burst is skipped."""
        self._events += events
        for index, data in enumerate(events):
            if self.progress is Progress.OPENED or index >= len(events) - _CLOSING_EVENTS:
                self._read_event(data)

    def _read_event(self, data: bytes) -> None:
        if data.strip() == _END_OF_STREAM:
            if self.progress is Progress.OPENED and not self.error and not self._has_usage():
                self._note_hidden_error("The stream was empty.")
            self.progress = Progress.CLOSED
        elif event := _event(data):
            with contextlib.suppress(*ODD_SHAPE):  # an event that we cannot read still goes on
                self._inspect(self.api.reply_part(event))
                self.progress = max(self.progress, self.api.progress(event))

    def _has_usage(self) -> bool:
        return any(raw_usage(self.api, _event(data) or {}) for data in self._events)

    def _inspect(self, part: Body) -> None:
        self.host = self.host or hosts.host_named_in(part)
        if self.error:
            return
        if error := errors.shown_error(self.api, part):
            self.error = error
        elif error := errors.hidden_error(self.api, part):
            self._note_hidden_error(error)

    def _note_hidden_error(self, error: object) -> None:
        self.error = error
        self._hides_error = True


def _event(data: bytes) -> Json | None:
    try:
        event = loads(data)
    except ValueError:
        return None
    return event if isinstance(event, dict) else None
