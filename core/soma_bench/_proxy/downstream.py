"""The agent's end of a model call."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from aiohttp import web

from soma_bench._providers.credentials import KEY_HEADERS
from soma_bench._providers.errors import ProviderError, status_for_agent
from soma_bench._proxy.reply import Reply
from soma_bench._wires.api import Api

_PER_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
_OF_THE_BODY = {"content-length", "content-encoding"}
_CREDENTIALS = {*KEY_HEADERS, "proxy-authorization", "cookie"}
_NOT_SENT_UP = _PER_HOP | _OF_THE_BODY | _CREDENTIALS | {"host"}
_NOT_SENT_DOWN = _PER_HOP | _OF_THE_BODY | {"set-cookie", "location", "alt-svc"}
DO_NOT_RETRY = {"x-should-retry": "false"}


def refuse(status: int, message: str) -> web.Response:
    """An error in a form that the SDKs of every API show, and do not retry."""
    error = {"type": "error", "error": {"type": "soma_bench_error", "message": message}}
    return web.json_response(error, status=status, headers=DO_NOT_RETRY)


class Downstream:
    """Holds a reply back until `release`. Until then the call can be tried again, unseen.

    If the agent hangs up we read on: the provider bills the reply, and its usage comes last.
    """

    def __init__(self, request: web.BaseRequest, api: Api) -> None:
        self.api = api
        """The one that the agent speaks."""
        self.query = dict(request.query)
        self.headers = _without(request.headers, _NOT_SENT_UP)
        """The agent's, less those that must not reach the provider."""
        self._request = request
        self._status = 502
        self._headers: dict[str, str] = {}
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
        self._status, self._headers = status, _without(headers, _NOT_SENT_DOWN)
        self._held = []

    def hold(self, chunk: bytes) -> None:
        """Keep more of the reply for the next `release` or for `finish`."""
        self._held.append(chunk)

    async def release(self) -> None:
        """Pass on what is held, as the start or the next part of a stream."""
        data, self._held = b"".join(self._held), []
        await self._write(data, self._status, self._headers)

    async def answer(self, reply: Reply) -> web.StreamResponse:
        """End the call with the provider's good reply."""
        return await self.finish()

    async def pass_error(self, error: ProviderError, reply: Reply) -> web.StreamResponse:
        """End the call with the provider's failed reply."""
        if not reply.shows_its_error:
            return self.drop()
        return await self.finish(status_for_agent(reply.status, error))

    async def refuse(self, status: int, message: str) -> web.StreamResponse:
        """End the call with an error of the proxy's own."""
        return refuse(status, message)

    async def refuse_as_too_long(self, reason: str) -> web.StreamResponse:
        """Agents summarise on an overflow only if they know its wording."""
        return web.json_response(self.api.overflow_error(reason), status=400)

    async def finish(self, status: int | None = None) -> web.StreamResponse:
        """End the reply neatly. `status` replaces that of one which is still held."""
        if self._stream is None:
            body = b"".join(self._held)
            return web.Response(status=status or self._status, body=body, headers=self._headers)
        await self.release()
        with contextlib.suppress(ConnectionError):
            await self._stream.write_eof()
        return self._stream

    async def _write(self, data: bytes, status: int, headers: Mapping[str, str]) -> None:
        """Add to the stream, which the first write opens with its status and headers."""
        with contextlib.suppress(ConnectionError):
            if self._stream is None:
                self._stream = web.StreamResponse(status=status, headers=headers)
                await self._stream.prepare(self._request)
            if data:
                await self._stream.write(data)

    def drop(self) -> web.StreamResponse:
        """Agents take a neatly ended body for a whole reply, but retry a broken connection."""
        if transport := self._request.transport:
            transport.close()
        return web.Response(status=502)


def _without(headers: Mapping[str, str], names: set[str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in names}
