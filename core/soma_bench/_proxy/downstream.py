"""The agent's end of a model call."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from aiohttp import web

from soma_bench._providers.credentials import KEY_HEADERS

_PER_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
_OF_THE_BODY = {"content-length", "content-encoding"}
_CREDENTIALS = {*KEY_HEADERS, "proxy-authorization", "cookie"}
_NOT_SENT_UP = _PER_HOP | _OF_THE_BODY | _CREDENTIALS | {"host"}
_NOT_SENT_DOWN = _PER_HOP | _OF_THE_BODY | {"set-cookie", "location", "alt-svc"}


def refuse(status: int, message: str) -> web.Response:
    """An error in a form that the SDKs of every API show, and do not retry."""
    error = {"type": "error", "error": {"type": "soma_bench_error", "message": message}}
    return web.json_response(error, status=status, headers={"x-should-retry": "false"})


class Downstream:
    """Holds a reply back until `release`. Until then the call can be tried again, unseen.

    If the agent hangs up we read on: the provider bills the reply, and its usage comes last.
    """

    def __init__(self, request: web.BaseRequest) -> None:
        self.query = dict(request.query)
        self.headers = _without(request.headers, _NOT_SENT_UP)
        """The agent's, less those that must not reach the provider."""
        self._request = request
        self._status = 502
        self._reply_headers: dict[str, str] = {}
        self._held: list[bytes] = []
        self._stream: web.StreamResponse | None = None

    @property
    def has_seen_reply(self) -> bool:
        """Whether some of a reply has gone out, so that no other can take its place."""
        return self._stream is not None

    @property
    def has_hung_up(self) -> bool:
        """Whether the agent has closed its connection."""
        return self._request.transport is None or self._request.transport.is_closing()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        """Hold a new reply, in place of any earlier one."""
        self._status, self._reply_headers = status, _without(headers, _NOT_SENT_DOWN)
        self._held = []

    def hold(self, chunk: bytes) -> None:
        """Keep more of the reply for the next `release` or for `finish`."""
        self._held.append(chunk)

    async def release(self) -> None:
        """Pass on what is held, as the start or the next part of a stream."""
        data, self._held = b"".join(self._held), []
        with contextlib.suppress(ConnectionError):
            if self._stream is None:
                self._stream = web.StreamResponse(status=self._status, headers=self._reply_headers)
                await self._stream.prepare(self._request)
            if data:
                await self._stream.write(data)

    async def finish(self, status: int | None = None) -> web.StreamResponse:
        """End the reply neatly. `status` replaces that of one which is still held."""
        if self._stream is None:
            body = b"".join(self._held)
            return web.Response(
                status=status or self._status, body=body, headers=self._reply_headers
            )
        await self.release()
        with contextlib.suppress(ConnectionError):
            await self._stream.write_eof()
        return self._stream

    def drop(self) -> web.StreamResponse:
        """Agents take a neatly ended body for a whole reply, but retry a broken connection."""
        if transport := self._request.transport:
            transport.close()
        return web.Response(status=502)


def _without(headers: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in names}
