"""Carrying a connection made inside a container to a loopback port of this host."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress

from soma_bench_docker._channel import DATA, EOF, Stream


def carry(stream: Stream, port: int) -> None:
    """Start carrying, in threads that end with the connection."""
    threading.Thread(target=_outwards, args=(stream, port), name="tunnel-out", daemon=True).start()


def _outwards(stream: Stream, port: int) -> None:
    """Copy from the container to the server, until the guest ends the stream."""
    with socket.socket() as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # reading then fails too, and the client sees the end
            server.connect(("127.0.0.1", port))
        back = threading.Thread(
            target=_inwards, args=(server, stream), name="tunnel-in", daemon=True
        )
        back.start()
        while True:
            kind, payload = stream.inbox.get()
            if kind not in (DATA, EOF):
                break
            # A server that stopped reading may still have a reply on its way.
            with suppress(OSError):
                if kind == DATA:
                    server.sendall(payload)
                else:
                    server.shutdown(socket.SHUT_WR)
            stream.consumed(len(payload))
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        back.join()


def _inwards(server: socket.socket, stream: Stream) -> None:
    """Copy from the server to the container, until either has ended."""
    with suppress(OSError):
        while chunk := server.recv(1 << 17):
            if not stream.write(chunk):
                break
    stream.send((EOF, b""))
