"""Server-sent events from a stream that may be split at any byte."""


class EventParser:
    """Gives the data of each event. Comments and other fields are skipped."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if not chunk:
            return []
        # A line may end in CR LF, and the stream may be split between the two.
        after_cr = self._after_cr
        self._after_cr = chunk.endswith(b"\r")
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        *ended, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if ended:
            ended[0] = b"".join([*self._partial, ended[0]])
            self._partial = []
        self._partial.append(rest)
        events = []
        for line in ended:
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
        return events

    def finish(self) -> list[bytes]:
        """A last event that lacks its blank line."""
        return self.feed(b"\n\n\n")
