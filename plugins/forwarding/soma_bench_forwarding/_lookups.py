"""Noting the hosts that a confined proxy asks for, since it may go on quietly without them."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from soma_bench.terminal import printable
from soma_bench_forwarding._ports import LOOPBACK

_NAME_SERVER = (LOOPBACK, 53)  # where a program asks that cannot read /etc/resolv.conf
_HEADER_BYTES = 12
_NO_SUCH_NAME = b"\x81\x83\0\1\0\0\0\0\0\0"
_MOST_HOSTS = 10


@contextmanager
def refusing_lookups(server: socket.socket, hosts: list[str]) -> Iterator[None]:
    """Takes over a UDP socket in the proxy's network. No question leaves that network."""
    with server:
        server.bind(_NAME_SERVER)
        has_ended = threading.Event()
        thread = threading.Thread(target=_serve, args=(server, hosts, has_ended), daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            with suppress(OSError):  # it is not connected, but this wakes the thread all the same
                server.shutdown(socket.SHUT_RDWR)
            thread.join()


def _serve(server: socket.socket, hosts: list[str], has_ended: threading.Event) -> None:
    while not has_ended.is_set():
        with suppress(OSError, IndexError):
            query, asker = server.recvfrom(512)
            labels, end = [], _HEADER_BYTES
            while size := query[end]:
                labels.append(query[end + 1 : end + 1 + size].decode("ascii", "replace"))
                end += 1 + size
            host = printable(".".join(labels))
            if _is_elsewhere(host) and host not in hosts and len(hosts) < _MOST_HOSTS:
                hosts.append(host)
            server.sendto(query[:2] + _NO_SUCH_NAME + query[_HEADER_BYTES : end + 5], asker)


def _is_elsewhere(host: str) -> bool:
    """Many servers look up their own name or address."""
    own = ("localhost", socket.gethostname().partition(".")[0])
    return "." in host and host.partition(".")[0] not in own and not host.endswith(".arpa")
