"""Keeping an attempt on the host that serves the whole run."""

from __future__ import annotations

from soma_bench._proxy.bookkeeper import Bookkeeper
from soma_bench._proxy.endpoint import Endpoint
from soma_bench._proxy.upstream import ANY_HOST


class Routing:
    """The host that one attempt asks a router for."""

    def __init__(self, chosen: str | None, endpoint: Endpoint, books: Bookkeeper) -> None:
        self._own = chosen or books.account.pin(None)
        self._endpoint = endpoint
        self._books = books

    @property
    def is_open(self) -> bool:
        """No host is chosen yet, so the first that a reply names will be."""
        return self._own is None and self._endpoint.host is None

    @property
    def host(self) -> str | None:
        """The one to name in requests, if any."""
        host = self._own or self._endpoint.host
        return None if host == ANY_HOST else host

    def note_served_by(self, host: str | None) -> None:
        """Pin the host that a reply named, if none is chosen yet."""
        if host is None or not self.is_open:
            return
        self._endpoint.host = host

        def pin() -> None:  # another machine may have come first
            self._endpoint.host = self._books.account.pin(host)

        self._books.tell(pin)
