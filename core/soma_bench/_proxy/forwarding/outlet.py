"""Where a forwarder reaches the meter: a listener of the attempt's own, on loopback."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator

from aiohttp import web
from attrs import evolve

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.stop import Stop
from soma_bench._providers.hosts import plain_name
from soma_bench._proxy import routes
from soma_bench._proxy.downstream import refuse
from soma_bench._proxy.forwarding.matching import Asked
from soma_bench._proxy.forwarding.pairing import Pairing
from soma_bench._proxy.miners_account import MinersAccount
from soma_bench._proxy.outcome import OUTAGES
from soma_bench._proxy.pipeline import Pipeline
from soma_bench._proxy.tally import Tally
from soma_bench._wires.api import Api, Json

_PROBES = ("", "/", "/health")


class Outlet:
    """Hands a forwarder's requests to the pipeline of the model that they name."""

    def __init__(self, pipeline: Pipeline, pairing: Pairing, miners_model: Pipeline | None) -> None:
        self.pipeline = pipeline
        self.pairing = pairing
        self.traffic = pipeline.traffic
        self._refused = Tally()
        self._miners_model = miners_model
        self._names = {plain_name(pipeline.model)}
        self._open = 0
        self._idle_seconds = 0.0
        self._idle_since = time.monotonic()

    @property
    def refusals(self) -> dict[str, int]:
        """How many of the forwarder's requests went no further, by their cause."""
        traffic = self.traffic
        return self._refused.counts | traffic.refused_routes.counts | traffic.turned_away.counts

    def allow_name(self, model: object) -> None:
        """An agent may call its model by any name, and a forwarder will pass that on."""
        self._names.add(plain_name(model))

    def idle_seconds(self) -> float:
        """A clock that stands still while the forwarder may be waiting for the meter."""
        return self._idle_seconds + (0 if self._open else time.monotonic() - self._idle_since)

    async def take(self, request: web.BaseRequest) -> web.StreamResponse:
        """Answer any request to the listener. What calls no model needs no token."""
        route = routes.route_of(request)
        if request.method in ("GET", "HEAD") and route in (*_PROBES, routes.MODELS_ROUTE):
            return await self.list_models(request)
        if request.method != "POST":
            return refuse(404, "The metering proxy has no such route.")
        if self.traffic.closing.is_set():
            return refuse(401, "The attempt has ended.")
        if self.pipeline.token not in routes.tokens_in(request):
            self._refused.add("a call without the attempt's token")
            return refuse(401, "Pass on the agent's key header, which holds the attempt's token.")
        with self._busy():
            return await routes.serve(self, request)

    async def handle(
        self, request: web.BaseRequest, api: Api, body: Json, raw: bytes
    ) -> web.StreamResponse:
        """The pipeline would send any call to its own model, so another's must not get there."""
        model = body.get("model")
        if not model or plain_name(model) in self._names:
            return await self.meter(request, api, body, raw)
        if self._miners_model and plain_name(model) == plain_name(self._miners_model.model):
            return await self._miners_model.handle(request, api, body, raw)
        self._refused.add(f"a call for {model}, which needs {options.MINER_MODEL.flag} to name it")
        allowed = f"the agent's model and that of {options.MINER_MODEL.flag}"
        return refuse(400, f"A compressor may call only {allowed}, not {model}.")

    async def meter(
        self,
        request: web.BaseRequest,
        api: Api,
        body: Json,
        raw: bytes,
        instead_of: Asked | None = None,
    ) -> web.StreamResponse:
        """Take a call for the agent's model through the pipeline."""
        books = self.pipeline.books
        call = evolve(self.traffic.arrival(api, body, raw), forwarded=self.traffic.requests)
        books.tell(lambda: self.pairing.arrive(self.pipeline.as_translated(call), instead_of))
        try:
            return await self.pipeline.run(request, call, self.pairing)
        finally:
            books.tell(lambda: self.pairing.leave(call))

    async def count_tokens(
        self, request: web.BaseRequest, api: Api, body: Json, subpath: str
    ) -> web.StreamResponse:
        """As for an agent."""
        return await self.pipeline.count_tokens(request, api, body, subpath)

    async def list_models(self, request: web.BaseRequest) -> web.StreamResponse:
        """As for an agent."""
        return await self.pipeline.list_models(request)

    async def outage_of_miners_model(self) -> Failure | None:
        """Set if the latest call to it failed, and not for what was asked."""
        if self._miners_model is None:
            return None
        books = self._miners_model.books
        assert isinstance(books.account, MinersAccount)
        fault = await books.ask(lambda: books.account.outcome.last_fault)
        if fault and fault.error.meaning in OUTAGES:
            return books.account.failure_of(fault.error)
        return None

    async def close(self, hurry: Stop) -> None:
        """Take no more calls, and end those that are open."""
        pipelines = filter(None, (self.pipeline, self._miners_model))
        await asyncio.gather(*(each.traffic.close(hurry) for each in pipelines))

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self._idle_seconds = self.idle_seconds()
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            self._idle_since = time.monotonic()
