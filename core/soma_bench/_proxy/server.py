"""The proxy's listener, which serves every attempt of a machine from one thread."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
from collections.abc import Coroutine, Iterator
from typing import Any, Self, TypeVar

from aiohttp import web

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.work import Context
from soma_bench._providers.credentials import KEY_HEADERS
from soma_bench._proxy.account import Account
from soma_bench._proxy.bookkeeper import Bookkeeper
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.delivery import Services
from soma_bench._proxy.downstream import refuse
from soma_bench._proxy.endpoint import Endpoint
from soma_bench._proxy.pipeline import Pipeline
from soma_bench._proxy.recovery import RetryPolicy
from soma_bench._proxy.routing import Routing
from soma_bench._proxy.sending import Sender, open_client
from soma_bench._proxy.traffic import Traffic
from soma_bench._proxy.translating import TranslationStage
from soma_bench._proxy.upstream import Upstream, listen_address
from soma_bench._wires import APIS

T = TypeVar("T")

MAX_REQUEST_BYTES = 64 << 20
_MAX_OPEN_CALLS = 64
_ROUTES = {
    api.path + subpath: (api, subpath)
    for api in APIS.values()
    for subpath in ("", *api.counting_subpaths)
}


class Proxy:
    """Listens while it is entered, and hands each request to the pipeline of its token."""

    def __init__(self, address: str) -> None:
        self._host, self.port = listen_address(address)
        self._pipelines: dict[str, Pipeline] = {}
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="soma-proxy", daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._wait_for(self._start())
        except OSError as error:
            self.__exit__()
            raise UsageError(f"The proxy cannot listen: {error}. Change --proxy-listen.") from error
        return self

    def __exit__(self, *error: object) -> None:
        self._wait_for(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextlib.contextmanager
    def serving(
        self,
        context: Context,
        upstream: Upstream,
        account: Account,
        miner: MinerStage | None,
        translation: TranslationStage | None,
        miner_path: str | None,
    ) -> Iterator[Pipeline]:
        """Honour a new token during the block. After it, the pipeline has its outcome."""
        settings = context.settings
        books = Bookkeeper(account)
        endpoint = self._endpoints.setdefault(
            (upstream.base_url, upstream.model), Endpoint(upstream)
        )
        services = Services(
            sender=Sender(self._client, upstream, settings[options.CALL_TIMEOUT]),
            endpoint=endpoint,
            routing=Routing(upstream.chosen_host, endpoint, books),
            books=books,
            traffic=Traffic(miner_path),
            retries=RetryPolicy(
                most=settings[options.PROVIDER_RETRIES],
                first_delay=settings[options.RETRY_DELAY],
                notify=context.notify,
            ),
        )
        pipeline = Pipeline(services, translation, miner)
        self._pipelines[pipeline.token] = pipeline
        try:
            yield pipeline
        finally:
            self._wait_for(self._close(pipeline, context))
            pipeline.outcome()  # which ends its threads, even if nobody asks for it

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        self._client = open_client()
        # Agents that hang up or speak nonsense are no news to the user.
        quiet = logging.Logger("soma_bench.proxy", logging.CRITICAL)
        server = web.Server(self._handle, access_log=None, logger=quiet)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _shut_down(self) -> None:
        await self._runner.cleanup()
        await self._client.close()

    async def _close(self, pipeline: Pipeline, context: Context) -> None:
        del self._pipelines[pipeline.token]
        await pipeline.traffic.close(hurry=context.stop)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        pipeline = self._pipeline_of(request)
        if pipeline is None:
            return refuse(401, "This token is not that of a running attempt.")
        route = request.path.removeprefix("/v1")
        if (request.method, route) == ("GET", "/models"):
            models = [{"id": pipeline.model, "object": "model"}]
            return web.json_response({"object": "list", "data": models})
        if request.method != "POST" or route not in _ROUTES:
            pipeline.traffic.refused_routes.add(f"{request.method} {request.rel_url.raw_path}")
            return refuse(404, f"The proxy forwards only POST to {', '.join(_ROUTES)}.")
        open_calls = pipeline.traffic.open_calls
        if len(open_calls) >= _MAX_OPEN_CALLS:
            return refuse(429, f"An attempt may have {_MAX_OPEN_CALLS} calls open at once.")
        # A task of its own, so that the attempt's end can cancel the call but not the connection.
        call = asyncio.create_task(_pass_on(pipeline, request, route))
        open_calls.add(call)
        call.add_done_callback(open_calls.discard)
        return await call

    def _pipeline_of(self, request: web.BaseRequest) -> Pipeline | None:
        """That of the attempt whose token the request has in place of a key."""
        for name in sorted(KEY_HEADERS):
            token = request.headers.get(name, "").rpartition(" ")[2]  # without "Bearer"
            if token in self._pipelines:
                return self._pipelines[token]
        return None


async def _pass_on(pipeline: Pipeline, request: web.BaseRequest, route: str) -> web.StreamResponse:
    raw = await _body(request)
    if raw is None:
        return refuse(413, "The request is over the proxy's limit of 64 MiB.")
    api, subpath = _ROUTES[route]
    try:
        body = pipeline.traffic.bodies.read(raw, api.history_field)
    except ValueError as error:
        return refuse(400, f"The request is not JSON that a model takes: {error}")
    if subpath:
        return await pipeline.count_tokens(request, api, body, subpath)
    return await pipeline.handle(request, api, body, raw)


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
