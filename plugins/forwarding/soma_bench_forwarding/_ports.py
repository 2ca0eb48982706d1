"""Choosing a port for another program to listen on, which nothing else takes in the meantime."""

from __future__ import annotations

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from soma_bench import InfrastructureError

LOOPBACK = "127.0.0.1"
# Below those that Linux and macOS hand out themselves, as to every outgoing connection.
_PORTS = range(20_000, 32_000)
_TRIES = 200


@contextmanager
def claimed_port() -> Iterator[int]:
    """A free TCP port. Holding the UDP port of that number tells other attempts and runs so."""
    for port in random.SystemRandom().sample(_PORTS, _TRIES):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind((LOOPBACK, port))
                with socket.socket() as trial:
                    trial.bind((LOOPBACK, port))
            except OSError:
                continue
            yield port
            return
    raise InfrastructureError(f"No port from {_PORTS.start} to {_PORTS.stop} is free for a proxy.")
