"""A container's standard streams, over the connection that the engine hands over on attach."""

from __future__ import annotations

import select
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_HEADER = struct.Struct(">BxxxI")  # the engine's: which stream, and the size of what follows
_STDOUT = 1
_STDERR_KEPT = 2000
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Attachment:
    """One thread may read while others write. Nothing here times out: commands take hours."""

    def __init__(self, attached: Any) -> None:
        self._attached = attached
        # The SDK gives a file-like wrapper, except over TLS.
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.setblocking(False)
        if self._socket.family != socket.AF_UNIX:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._in_use = threading.Lock()  # a TLS connection cannot read and write at once
        self._writing = threading.Lock()
        self.stderr = b""
        """The end of what process 1 wrote there, which says why it could not start."""

    def write(self, data: bytes) -> None:
        """Send all of it to the standard input, without another thread's data in between."""
        rest = memoryview(data)
        with self._writing:
            while rest:
                try:
                    with self._in_use:
                        rest = rest[self._socket.send(rest) :]
                except _NOT_NOW:
                    self._wait(select.POLLOUT)

    def stdout(self) -> Iterator[bytes]:
        """Chunks as they come, until the connection ends."""
        buffer = bytearray()
        while received := self._receive():
            buffer += received
            while len(buffer) >= _HEADER.size:
                origin, size = _HEADER.unpack_from(buffer)
                end = _HEADER.size + size
                if len(buffer) < end:
                    break
                chunk = bytes(buffer[_HEADER.size : end])
                del buffer[:end]
                if origin == _STDOUT:
                    yield chunk
                else:
                    self.stderr = (self.stderr + chunk)[-_STDERR_KEPT:]

    def hang_up(self) -> None:
        """End the connection, which wakes every thread that waits on it."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # below any TLS layer

    def close(self) -> None:
        """End the connection and free its socket."""
        self.hang_up()
        with self._writing, self._in_use:
            with suppress(OSError, ValueError):
                # The SDK's HTTP response holds the socket open too.
                self._attached._response.close()
            self._socket.close()

    def _receive(self) -> bytes:
        while True:
            try:
                with self._in_use:
                    return self._socket.recv(1 << 17)
            except _NOT_NOW:
                self._wait(select.POLLIN)

    def _wait(self, event: int) -> None:
        poller = select.poll()
        poller.register(self._socket, event)
        poller.poll()
