"""Reading a request for one of the APIs' routes, and handing it to whoever answers it."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from aiohttp import web

from soma_bench._providers.credentials import KEY_HEADERS
from soma_bench._proxy.downstream import refuse
from soma_bench._proxy.traffic import Traffic
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json

MAX_REQUEST_BYTES = 64 << 20
MODELS_ROUTE = "/models"
_MAX_OPEN_CALLS = 64
ROUTES = {
    api.path + subpath: (api, subpath)
    for api in APIS.values()
    for subpath in ("", *api.counting_subpaths)
}


class Handler(Protocol):
    """Answers the requests of one token."""

    traffic: Traffic

    async def handle(
        self, request: web.BaseRequest, api: Api, body: Json, raw: bytes
    ) -> web.StreamResponse:
        """Answer a model call."""

    async def count_tokens(
        self, request: web.BaseRequest, api: Api, body: Json, subpath: str
    ) -> web.StreamResponse:
        """Answer a request for a count of tokens."""

    async def list_models(self, request: web.BaseRequest) -> web.StreamResponse:
        """Say which models there are."""


def tokens_in(request: web.BaseRequest) -> list[str]:
    """What the request has in each place of a key, without "Bearer"."""
    return [request.headers.get(name, "").rpartition(" ")[2] for name in sorted(KEY_HEADERS)]


def route_of(request: web.BaseRequest) -> str:
    """Its path without the version, which a client may leave out."""
    return request.path.removeprefix("/v1")


async def serve(handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
    """Answer a request whose token is good."""
    route, traffic = route_of(request), handler.traffic
    if (request.method, route) == ("GET", MODELS_ROUTE):
        return await as_open_call(traffic, handler.list_models(request))
    if request.method != "POST" or route not in ROUTES:
        traffic.refused_routes.add(f"{request.method} {request.rel_url.raw_path}")
        return refuse(404, f"The proxy forwards only POST to {', '.join(ROUTES)}.")
    if len(traffic.open_calls) >= _MAX_OPEN_CALLS:
        return refuse(429, f"An attempt may have {_MAX_OPEN_CALLS} calls open at once.")
    return await as_open_call(traffic, _pass_on(handler, request, route))


async def as_open_call(
    traffic: Traffic, work: Coroutine[Any, Any, web.StreamResponse]
) -> web.StreamResponse:
    """In a task of its own, so that the attempt's end can cancel it but not the connection."""
    call = asyncio.create_task(work)
    traffic.open_calls.add(call)
    call.add_done_callback(traffic.open_calls.discard)
    return await call


async def _pass_on(handler: Handler, request: web.BaseRequest, route: str) -> web.StreamResponse:
    raw = await _body(request)
    if raw is None:
        return refuse(413, "The request is over the proxy's limit of 64 MiB.")
    api, subpath = ROUTES[route]
    try:
        body = handler.traffic.bodies.read(raw, api.history_field)
    except ValueError as error:
        return refuse(400, f"The request is not JSON that a model takes: {error}")
    if subpath:
        return await handler.count_tokens(request, api, body, subpath)
    return await handler.handle(request, api, body, raw)


async def _body(request: web.BaseRequest) -> bytes | None:
    """The request's bytes, or None if they are over the limit."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        return None
    # aiohttp's low-level server leaves this to us, and a client would wait for it.
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    size = 0
    async for chunk in request.content.iter_any():
        size += len(chunk)
        if size > MAX_REQUEST_BYTES:
            return None
        chunks.append(chunk)
    return b"".join(chunks)
