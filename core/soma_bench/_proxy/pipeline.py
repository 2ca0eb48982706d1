"""The path of a model call. Each stage hands on a new, frozen `Call`.

    read the request        bodies, traffic
    compress it             compression
    check its length        prompt_limit
    shape it                shaping, routing
    admit it                account
    send it, and relay      sending, reply
    meter the reply         meter
    charge and record it    account

`delivery` runs the stages from "shape" on, and repeats them for as long as `recovery` has
something to try. When the attempt ends, all that was seen becomes one `Outcome`.

This code runs on the proxy's event loop, so whatever may block goes to a thread: the miner's, or
the `Bookkeeper`'s.
"""

from __future__ import annotations

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from attrs import evolve

from soma_bench._model.findings import Failure
from soma_bench._providers.errors import ProviderError
from soma_bench._proxy.bookkeeper import ABANDONED, NotAdmitted
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.delivery import Delivery, Services
from soma_bench._proxy.downstream import Downstream, refuse
from soma_bench._proxy.outcome import Outcome, ProviderFault
from soma_bench._proxy.prompt_limit import PromptLimit
from soma_bench._proxy.reply import Reply
from soma_bench._wires.api import Api
from soma_bench.recording import Call


class Pipeline:
    """The calls of one token, under one account."""

    def __init__(self, services: Services, miner: MinerStage | None) -> None:
        self.token = f"soma-{secrets.token_hex(16)}"
        self.model = services.sender.upstream.model
        self.traffic = services.traffic
        self._services = services
        self._books = services.books
        self._account = services.books.account
        self._miner = miner
        # One thread, so that the miner sees the calls in their order.
        self._miner_thread = ThreadPoolExecutor(1, "soma-miner")
        self._prompt_limit: PromptLimit | None = None
        self._outcome: Outcome | None = None

    async def handle(self, agent: Downstream, api: Api, raw: bytes) -> web.StreamResponse:
        """Take one request through every stage, and answer the agent."""
        try:
            body = self.traffic.bodies.read(raw, api.history_field)
        except ValueError as error:
            return _not_json(error)
        try:
            call = self.traffic.arrival(api, body, raw)
            if self._miner:
                call = await self._compress(call, self._miner)
            if too_long := await self._check_length(call):
                return web.json_response(api.overflow_error(too_long.message), status=400)
            return await Delivery(self._services, call, agent).run()
        except NotAdmitted as refused:
            status = 402 if refused.failure.kind == "budget" else 400
            return refuse(status, str(refused))
        except Exception as error:  # noqa: BLE001 (a call that we mishandled must spoil its attempt)
            failure = Failure.of(error, "run")
            self._books.tell(lambda: self._account.halt(failure))
            return refuse(500, f"The proxy failed: {type(error).__name__}")

    async def _compress(self, call: Call, miner: MinerStage) -> Call:
        try:
            # A miner need not work on a call that a limit is about to stop.
            if failure := await self._books.ask(self._account.refusal):
                raise self._books.turn_away(call, failure)
            loop = asyncio.get_running_loop()
            mined = await loop.run_in_executor(self._miner_thread, miner.apply, call)
        except asyncio.CancelledError:
            self._books.tell(lambda: self._account.record_unsent(evolve(call, error=ABANDONED)))
            raise
        if mined.miner == "failed" and not miner.passes_through:
            raise self._books.turn_away(mined, Failure("miner", "run", mined.error or ""))
        return mined

    async def _check_length(self, call: Call) -> ProviderError | None:
        limit = self._prompt_limit
        if limit is None:
            return None

        def check() -> ProviderError | None:
            if error := limit.check(call, self._account.outcome.calls):
                self._account.record_unsent(evolve(call, error=error.message))
                self._account.note_fault(ProviderFault(error=error))
            return error

        return await self._books.ask(check)

    async def pass_through(
        self, agent: Downstream, api: Api, raw: bytes, subpath: str
    ) -> web.StreamResponse:
        """Forward a request to one of the API's free routes. It is no call, so it has no stages."""
        try:
            body = self.traffic.bodies.read(raw, api.history_field)
        except ValueError as error:
            return _not_json(error)
        data = self.traffic.bodies.write(body | {"model": self.model}, api.history_field)
        reply = Reply(api)
        await self._services.sender.send(data, reply, agent, on_relay=None, subpath=subpath)
        if reply.transport_error:
            return agent.drop()
        return await agent.finish()

    # The runner calls the rest from the attempt's thread, never from the event loop.

    def limit_prompts(self, tokens: int) -> None:
        """From now on, answer a longer prompt with the API's error for an overflow."""
        self._prompt_limit = PromptLimit(tokens)

    def so_far(self) -> Outcome:
        """What the calls that have ended come to."""
        return self._outcome or self._books.ask_and_wait(lambda: self._account.outcome)

    def outcome(self) -> Outcome:
        """Finish the records and say how the attempt went. The traffic must be closed first."""
        if self._outcome is None:
            self._miner_thread.shutdown(wait=False, cancel_futures=True)
            self._books.close()
            self._outcome = evolve(
                self._account.outcome,
                requests=self.traffic.requests,
                lost_seconds=self.traffic.lost_time.so_far(),
                repairs=frozenset(self.traffic.repairs),
            )
            self._services.endpoint.recent_attempts.append(self._outcome.calls)
        return self._outcome


def _not_json(error: ValueError) -> web.Response:
    return refuse(400, f"The request is not JSON that a model takes: {error}")
