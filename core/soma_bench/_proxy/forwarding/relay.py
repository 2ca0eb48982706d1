"""Sending one of the agent's requests to a forwarder, and its answer back as it comes."""

from __future__ import annotations

import asyncio
import functools
import time

import aiohttp
from aiohttp import web

from soma_bench._providers.credentials import KEY_HEADERS
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.limits import LARGE_REPLY, MAX_REPLY_BYTES
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.routes import route_of
from soma_bench._proxy.sending import drain
from soma_bench._wires.api import Progress

# Seconds. After them, keep-alives are passed on, or the agent would give up on its own.
_LONGEST_HOLD = 10.0


class Relay:
    """A client for one forwarder."""

    def __init__(self, port: int) -> None:
        self._root = f"http://127.0.0.1:{port}/v1"
        self._draining: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def _client(self) -> aiohttp.ClientSession:
        """Made on first use, since that must be on the event loop."""
        return aiohttp.ClientSession(
            # An idle connection that the forwarder had closed would look like its fault.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def send(
        self, request: web.BaseRequest, data: bytes | None, reply: Reply, agent: Downstream
    ) -> None:
        """Fill in `reply`. The agent's end gets a good stream, and only holds anything else."""
        token = {name: request.headers[name] for name in KEY_HEADERS if name in request.headers}
        own = {"content-type": "application/json", "accept-encoding": "identity"}
        try:
            response = await self._client.request(
                request.method,
                self._root + route_of(request),
                params=request.query,
                data=aiohttp.BytesPayload(data) if data else None,
                headers=agent.headers | token | own,
                allow_redirects=False,
            )
            try:
                await _read(response, reply, agent)
            except BaseException:
                response.close()
                raise
            # A forwarder may still have work to do after the last event, so it is not cut off.
            draining = asyncio.create_task(drain(response))
            self._draining.add(draining)  # the event loop keeps only a weak reference
            draining.add_done_callback(self._draining.discard)
        except aiohttp.ClientError as error:
            message = f"The connection to it broke: {type(error).__name__}."
            reply.transport_error = ProviderError(Meaning.PASSING, message)
        finally:
            reply.end()

    async def close(self) -> None:
        """Drop every connection."""
        await self._client.close()
        await asyncio.gather(*self._draining, return_exceptions=True)


async def _read(response: aiohttp.ClientResponse, reply: Reply, agent: Downstream) -> None:
    began = time.monotonic()
    reply.status, reply.headers = response.status, response.headers
    agent.begin(response.status, response.headers)
    async for chunk in response.content.iter_any():
        reply.feed(chunk)
        agent.hold(chunk)
        if response.content.total_bytes > MAX_REPLY_BYTES:
            message = f"Its answer is {LARGE_REPLY}."
            reply.transport_error = ProviderError(Meaning.UNUSABLE, message)
            return
        # The last event is held too, so that the call is on the books before the agent goes on.
        if reply.progress is Progress.CLOSED:
            return
        has_begun = reply.progress > Progress.OPENED or time.monotonic() - began > _LONGEST_HOLD
        if reply.is_stream and has_begun and not reply.error:
            await agent.release()
