"""The stage that sends one request to the provider, and relays a good reply as it comes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ssl
import time
import urllib.request
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit

import aiohttp
import certifi

from soma_bench._providers import hosts
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.limits import LARGE_REPLY, MAX_REPLY_BYTES
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires.api import Progress
from soma_bench._wires.extra_fields import beta_header

_MAX_ERROR_BYTES = 1 << 20
# Seconds. After the first, keep-alives are passed on, or the agent would give up on its own.
_LONGEST_HOLD = 30.0
# A connection that closes this soon, with no answer, was stale: the model never ran.
_STALE_WITHIN = 5.0
_LONGEST_DRAIN = 5.0  # for the end of a body whose last event has come


def open_client() -> aiohttp.ClientSession:
    """An HTTP client with no limit on its connections, and none on a reply's time."""
    return aiohttp.ClientSession(
        # Servers close idle connections after as little as 5 s.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        # All attempts share this client, so a cookie would tie them together.
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Sender:
    """Sends one attempt's requests. Making one may read files, so not on the event loop."""

    def __init__(self, client: aiohttp.ClientSession, upstream: Upstream, timeout: float) -> None:
        self.upstream = upstream
        self._client = client
        self._timeout = timeout
        self._session_id = f"soma-bench-{uuid.uuid4()}"
        self._tls = tls_for(upstream.base_url)
        self._via = http_proxy_for(upstream.base_url)
        self._draining: set[asyncio.Task[None]] = set()

    async def send(
        self,
        data: bytes,
        reply: Reply,
        agent: Downstream,
        on_relay: Callable[[], None] | None,
        subpath: str = "",
    ) -> None:
        """Fill in `reply`. `on_relay` is called before each part of a stream is released.

        Without it, and for a whole body or an error, the agent's end only holds the reply.
        """
        url = reply.api.url(self.upstream.base_url) + subpath
        began = time.monotonic()
        try:
            # Keep-alives would defeat a limit on silence, so the limit is on the whole call.
            async with asyncio.timeout(self._timeout):
                response = await self._post(url, data, reply, agent)
                try:
                    await self._read(response, reply, agent, on_relay, began)
                except BaseException:
                    response.close()
                    raise
                self._release(response)
        except aiohttp.ClientSSLError as error:
            reply.may_be_billed = False
            message = f"The provider's certificate could not be checked: {error}"
            remedy = "If it is a private one, name its authority's file in SSL_CERT_FILE."
            reply.transport_error = ProviderError(Meaning.UNUSABLE, message, remedy=remedy)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            reply.may_be_billed = False
            message = f"The provider could not be reached: {error}."
            remedy = "Check --base-url."
            reply.transport_error = ProviderError(Meaning.UNREACHABLE, message, remedy=remedy)
        except TimeoutError:
            message = f"No complete reply came within --call-timeout {self._timeout:g} s."
            remedy = "If the model is only slow, raise that limit."
            reply.transport_error = ProviderError(Meaning.TIMED_OUT, message, remedy=remedy)
        except aiohttp.ClientError as error:
            stale = reply.status is None and time.monotonic() - began < _STALE_WITHIN
            reply.may_be_billed = not stale
            message = f"The provider's connection broke: {type(error).__name__}."
            reply.transport_error = ProviderError(Meaning.PASSING, message)
        finally:
            reply.end()

    async def _post(
        self, url: str, data: bytes, reply: Reply, agent: Downstream
    ) -> aiohttp.ClientResponse:
        wanted = (name for name in agent.headers if name not in hosts.UNWANTED_HEADERS)
        headers = {
            **{name: agent.headers[name] for name in wanted},
            "content-type": "application/json",
            "accept-encoding": "identity",
            hosts.SESSION_HEADER: self._session_id,
            **self.upstream.headers_for(reply.api),
            **beta_header(self.upstream.extra_body, agent.headers, self.upstream.headers),
        }
        return await self._client.post(
            url,
            params=agent.query | self.upstream.query,
            data=aiohttp.BytesPayload(data),
            headers=headers,
            allow_redirects=False,  # the key must not follow to another host
            proxy=self._via,
            ssl=self._tls,
        )

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        reply: Reply,
        agent: Downstream,
        on_relay: Callable[[], None] | None,
        began: float,
    ) -> None:
        reply.status = response.status
        reply.headers = response.headers
        agent.begin(response.status, self._without_key(response))
        if reply.is_refusal:
            await self._read_error(response, reply, agent)
            return
        async for received in response.content.iter_any():
            chunk = self.upstream.reply_redactor.data(received)
            reply.feed(chunk)
            agent.hold(chunk)
            if response.content.total_bytes > MAX_REPLY_BYTES:
                message = f"The reply is {LARGE_REPLY}."
                remedy = "The limit is fixed. Cap the model's output, as with --extra-body."
                reply.transport_error = ProviderError(Meaning.UNUSABLE, message, remedy=remedy)
                return
            has_begun = reply.progress > Progress.OPENED or time.monotonic() - began > _LONGEST_HOLD
            if on_relay and reply.is_stream and has_begun and not reply.error:
                on_relay()
                await agent.release()
            if reply.progress is Progress.CLOSED:  # the agent's next call may already be coming
                return

    async def _read_error(
        self, response: aiohttp.ClientResponse, reply: Reply, agent: Downstream
    ) -> None:
        """It is redacted as a whole, since a key that it quotes may span two chunks."""
        body = b""
        try:
            while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                body += chunk
        finally:
            body = self.upstream.error_redactor.data(body)
            reply.feed(body)
            agent.hold(body)

    def _without_key(self, response: aiohttp.ClientResponse) -> dict[str, str]:
        redacted = self.upstream.reply_redactor.text
        return {name: value for name, value in response.headers.items() if redacted(value) == value}

    def _release(self, response: aiohttp.ClientResponse) -> None:
        """A connection can be used again only if its body was read to the end."""
        if response.content.is_eof():
            response.release()
            return
        draining = asyncio.create_task(drain(response))
        self._draining.add(draining)  # the event loop keeps only a weak reference
        draining.add_done_callback(self._draining.discard)


async def drain(response: aiohttp.ClientResponse) -> None:
    """Read what is left of a body, for a short while, and release its connection."""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with response, asyncio.timeout(_LONGEST_DRAIN):
            await response.content.read(_MAX_ERROR_BYTES)


@functools.cache
def tls_for(url: str) -> ssl.SSLContext | bool:
    """The system's authorities and certifi's, since some builds of Python come with none."""
    if urlsplit(url).scheme != "https":
        return True
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


@functools.cache
def http_proxy_for(url: str) -> str | None:
    """The user's `HTTPS_PROXY`. aiohttp would look it up in a thread, on every call."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
