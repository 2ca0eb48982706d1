"""Reading a request for one of the APIs' routes, and handing it to whoever answers it."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from aiohttp import web

from soma_bench._providers.credentials import KEY_HEADERS
from soma_bench._proxy import limits
from soma_bench._proxy.downstream import refuse
from soma_bench._proxy.traffic import Traffic
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json

MODELS_ROUTE = "/models"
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
    if len(traffic.open_calls) >= limits.MAX_OPEN_CALLS:
        return _turn_away(traffic, 429, limits.TOO_MANY_CALLS)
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
        return _turn_away(handler.traffic, 413, limits.LARGE_REQUEST)
    api, subpath = ROUTES[route]
    try:
        body = handler.traffic.bodies.read(raw, api.history_field)
    except ValueError as error:
        return _turn_away(handler.traffic, 400, f"a request with invalid JSON: {error}")
    if subpath:
        return await handler.count_tokens(request, api, body, subpath)
    return await handler.handle(request, api, body, raw)


def _turn_away(traffic: Traffic, status: int, what: str) -> web.Response:
    traffic.turned_away.add(what)
    return refuse(status, limits.explained(what))


async def _body(request: web.BaseRequest) -> bytes | None:
    """The request's bytes, or None if they are over the limit."""
    if (request.content_length or 0) > limits.MAX_REQUEST_BYTES:
        return None
    # aiohttp's low-level server leaves this to us, and a client would wait for it.
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    size = 0
    async for chunk in request.content.iter_any():
        size += len(chunk)
        if size > limits.MAX_REQUEST_BYTES:
            return None
        chunks.append(chunk)
    return b"".join(chunks)
