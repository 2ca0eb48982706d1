"""Where the ROCK server is, and where its sandboxes find the proxy."""

from __future__ import annotations

import ipaddress
import socket
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from soma_bench import Settings, UsageError
from soma_bench.options import PROXY_LISTEN
from soma_bench_rock._options import PROXY_ADDRESS, URL

_EVERY_INTERFACE = ("0.0.0.0", "::")
_USUAL_PORTS = {"http": 80, "https": 443}


def proxy_address(settings: Settings) -> SplitResult:
    """Where sandboxes reach the proxy. It has a port only if that differs from the proxy's own."""
    listening = _address(settings[PROXY_LISTEN], PROXY_LISTEN.flag)
    listens_as_told = settings.origin(PROXY_LISTEN) is not None
    if given := settings[PROXY_ADDRESS]:
        address = _address(given, PROXY_ADDRESS.flag)
        # Left to itself, the proxy listens on loopback, at a port that nobody can know ahead.
        if listens_as_told or (_is_loopback(address) and not address.port):
            return address
    elif listens_as_told and listening.hostname not in _EVERY_INTERFACE:
        host = listening.netloc.rpartition(":")[0]
        return listening._replace(netloc=host)
    raise UsageError(
        f"ROCK's sandboxes reach the model through this machine. Give {PROXY_LISTEN.flag} "
        "HOST:PORT with an address of it that they can reach, and if they know it by another one, "
        f"{PROXY_ADDRESS.flag} too."
    )


def check_reachable(settings: Settings) -> None:
    """Refuse a server that takes no connection, before any attempt is spent on it."""
    text = settings[URL]
    try:
        url = urlsplit(text)
        if not url.hostname or url.scheme not in _USUAL_PORTS:
            raise ValueError
        port = url.port or _USUAL_PORTS[url.scheme]
    except ValueError:
        raise UsageError(f"{URL.flag} is {text!r}; use one like http://host:8080.") from None
    if url.scheme in getproxies() and not _is_loopback(url):
        return  # only the HTTP proxy can tell
    try:
        socket.create_connection((url.hostname, port), timeout=15).close()
    except OSError as error:
        raise UsageError(
            f"ROCK cannot be reached at {text}: {error.strerror or error}. Start its server, or "
            f"name one with {URL.flag}."
        ) from None


def _address(text: str, flag: str) -> SplitResult:
    try:
        address = urlsplit("//" + text.removeprefix("http://").rstrip("/"))
        _ = address.port  # reading it raises if it is no port
        if not address.hostname or address.path:
            raise ValueError
    except ValueError:
        raise UsageError(f"{flag} is {text!r}; use HOST or HOST:PORT.") from None
    return address


def _is_loopback(address: SplitResult) -> bool:
    try:
        return ipaddress.ip_address(address.hostname or "").is_loopback
    except ValueError:
        return address.hostname == "localhost"
