"""The proxy's listener, which serves every attempt of a machine from one thread."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from aiohttp import web

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.work import Context
from soma_bench._proxy import routes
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

if TYPE_CHECKING:
    from soma_bench._proxy.forwarding.inlet import Inlet

T = TypeVar("T")

Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Proxy:
    """Listens while it is entered, and hands each request to the pipeline of its token."""

    def __init__(self, address: str) -> None:
        self._host, self.port = listen_address(address)
        self._handlers: dict[str, routes.Handler] = {}
        self._endpoints: dict[tuple[str, str, bool], Endpoint] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="soma-proxy", daemon=True
        )

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The one that every pipeline runs on."""
        return self._loop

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
        # What a miner's calls teach us must not change the agent's, even on the same model.
        endpoint = self._endpoints.setdefault(
            (upstream.base_url, upstream.model, account.is_miners), Endpoint(upstream)
        )
        services = Services(
            sender=Sender(self._client, upstream, settings[options.CALL_TIMEOUT]),
            endpoint=endpoint,
            routing=Routing(upstream.chosen_host, endpoint, books),
            books=books,
            traffic=Traffic(miner_path, account.lost_time),
            retries=RetryPolicy(
                most=settings[options.PROVIDER_RETRIES],
                first_delay=settings[options.RETRY_DELAY],
                notify=context.notify,
            ),
        )
        pipeline = Pipeline(services, translation, miner)
        self._handlers[pipeline.token] = pipeline
        try:
            yield pipeline
        finally:
            self._wait_for(self._close(pipeline, context))
            pipeline.outcome()  # which ends its threads, even if nobody asks for it

    @contextlib.contextmanager
    def listening(self, answer: Answer) -> Iterator[int]:
        """Open a further port on loopback during the block. No sandbox is given a way to it."""
        runner = self._wait_for(_listen(answer, "127.0.0.1", 0))
        try:
            yield runner.addresses[0][1]
        finally:
            self._wait_for(runner.cleanup())

    @contextlib.contextmanager
    def diverting(self, token: str, inlet: Inlet, context: Context) -> Iterator[None]:
        """Hand a token's requests to an inlet, in place of its pipeline, and then to nobody."""
        self._handlers[token] = inlet
        try:
            yield
        finally:
            del self._handlers[token]
            self._wait_for(inlet.close(hurry=context.stop))

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        self._client = open_client()
        self._runner = await _listen(self._handle, self._host, self.port)
        self.port = self._runner.addresses[0][1]

    async def _shut_down(self) -> None:
        await self._runner.cleanup()
        await self._client.close()

    async def _close(self, pipeline: Pipeline, context: Context) -> None:
        self._handlers.pop(pipeline.token, None)
        await pipeline.traffic.close(hurry=context.stop)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        for token in routes.tokens_in(request):
            if handler := self._handlers.get(token):
                return await routes.serve(handler, request)
        return refuse(401, "This token is not that of a running attempt.")


async def _listen(answer: Answer, host: str, port: int) -> web.ServerRunner:
    # Agents that hang up or speak nonsense are no news to the user.
    quiet = logging.Logger("soma_bench.proxy", logging.CRITICAL)
    runner = web.ServerRunner(
        web.Server(answer, access_log=None, logger=quiet), shutdown_timeout=0.1
    )
    await runner.setup()
    await web.TCPSite(runner, host, port, backlog=1024).start()
    return runner
