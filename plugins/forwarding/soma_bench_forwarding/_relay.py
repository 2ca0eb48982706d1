"""Passing the bytes of each connection to one port on to another, in another network."""

from __future__ import annotations

import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_CHUNK = 1 << 16

Connect = Callable[[], socket.socket]


@contextmanager
def relaying(listener: socket.socket, connect: Connect) -> Iterator[None]:
    """Takes the listener over. A connection lasts until one of its ends closes it."""
    ended, end = socket.socketpair()
    with listener, ended:
        listener.setblocking(False)
        thread = threading.Thread(target=_accept, args=(listener, ended, connect), daemon=True)
        thread.start()
        try:
            yield
        finally:
            end.close()
            thread.join()


def _accept(listener: socket.socket, ended: socket.socket, connect: Connect) -> None:
    with selectors.PollSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.register(ended, selectors.EVENT_READ)
        while all(key.fileobj is listener for key, _ in selector.select()):
            with suppress(OSError):  # the caller has already gone
                near = listener.accept()[0]
                threading.Thread(target=_relay, args=(near, connect), daemon=True).start()


def _relay(near: socket.socket, connect: Connect) -> None:
    with near, suppress(OSError), connect() as far:
        for each in (near, far):
            each.setblocking(True)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # events must not wait
        there = threading.Thread(target=_copy, args=(near, far), daemon=True)
        there.start()
        _copy(far, near)
        # An HTTP server that has stopped answering has no more use for the request.
        with suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
        there.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(_CHUNK):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
