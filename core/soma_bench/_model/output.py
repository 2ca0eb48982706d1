"""Sinks for a command's output, which never let it fill the memory or the disk."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

Sink = Callable[[bytes], object]
"""Is handed a command's output, a chunk at a time."""

_TAIL = 1 << 20


class Clipped:
    """A sink that keeps the start and the last MiB of what it is given, and marks the gap."""

    def __init__(self, file: BinaryIO, limit: int) -> None:
        self._file = file
        self._room = max(limit - _TAIL, limit // 2)
        self._tail_size = limit - self._room
        self._tail = bytearray()
        self.dropped = 0
        """How many bytes were left out."""

    @classmethod
    def in_memory(cls) -> Clipped:
        """One of 16 MiB, to be read with `value`."""
        return cls(io.BytesIO(), 16 << 20)

    def __call__(self, chunk: bytes) -> None:
        head = chunk[: self._room]
        if head:
            self._file.write(head)
            self._file.flush()
            self._room -= len(head)
        self._tail += chunk[len(head) :]
        if (excess := len(self._tail) - self._tail_size) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def finish(self) -> None:
        """Write the end that was held back."""
        if self.dropped:
            self._file.write(f"\n[soma-bench left out {self.dropped} bytes here]\n".encode())
        self._file.write(self._tail)
        self._tail.clear()

    def value(self) -> bytes:
        """All that was kept, for a sink in memory."""
        assert isinstance(self._file, io.BytesIO)
        self.finish()
        return self._file.getvalue()


@contextmanager
def log_to(path: Path, *, limit: int = 64 << 20) -> Iterator[Clipped]:
    """A sink for `Sandbox.run` that writes at most `limit` bytes to a file.

    Its `dropped` attribute counts the bytes left out of the middle.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        sink = Clipped(file, limit)
        try:
            yield sink
        finally:
            sink.finish()


class LineSplitter:
    """A sink that hands on whole lines, without their ends, such as those of JSON Lines."""

    def __init__(self, on_line: Sink, *, limit: int, on_too_long: Callable[[], object]) -> None:
        """A line of more than `limit` bytes is dropped, and `on_too_long` is called at once."""
        self._on_line = on_line
        self._limit = limit
        self._on_too_long = on_too_long
        self._line = bytearray()
        self._is_dropping = False

    def __call__(self, chunk: bytes) -> None:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            self._extend(piece)
            self.end_line()
        self._extend(rest)

    def end_line(self) -> None:
        """Hand on what has come since the last line, unless that is nothing."""
        line = bytes(self._line)
        self._line.clear()
        self._is_dropping = False
        if line:
            self._on_line(line)

    def _extend(self, piece: bytes) -> None:
        if self._is_dropping:
            return
        self._line += piece
        if len(self._line) > self._limit:
            self._line.clear()
            self._is_dropping = True
            self._on_too_long()
