"""The path of a model call. Each stage hands on a new, frozen `Call`.

    compress (compression) -> check the length (prompt_limit) -> shape (shaping)
        -> admit (account) -> send (sending) -> meter (meter) -> charge and record (account)

`delivery` repeats the stages from `shape` on, for as long as `recovery` has something to try.
A translation between APIs would be a stage before `compress`. A compressor's own calls would
have a second `Pipeline`, with no miner and its own token and account.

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
from soma_bench._wires.api import Api, Json
from soma_bench.files import dumps
from soma_bench.recording import Call


class Pipeline:
    """The calls of one token, under one account."""

    def __init__(self, services: Services, miner: MinerStage | None) -> None:
        self.token = f"soma-{secrets.token_hex(16)}"
        self.model = services.sender.upstream.model
        self.traffic = services.traffic
        self._services = services
        self._books, self._account = services.books, services.books.account
        self._miner = miner
        self._miner_thread = ThreadPoolExecutor(1, "soma-miner")
        self._prompt_limit: PromptLimit | None = None
        self._outcome: Outcome | None = None

    async def handle(
        self, agent: Downstream, api: Api, body: Json, raw: bytes
    ) -> web.StreamResponse:
        try:
            call = self.traffic.arrival(api, body, raw)
            if self._miner:
                call = await self._compress(call, self._miner)
            if too_long := await self._check_length(call):
                return web.json_response(api.overflow_error(too_long.message), status=400)
            return await Delivery(self._services, call, agent).run()
        except NotAdmitted as refused:
            return refuse(402 if refused.failure.kind == "budget" else 400, str(refused))
        except Exception as error:  # noqa: BLE001 (a call that we mishandled must spoil its attempt)
            failure = Failure.of(error, "run")
            self._books.tell(lambda: self._account.halt(failure))
            return refuse(500, f"The proxy failed: {type(error).__name__}")

    async def count_tokens(self, agent: Downstream, api: Api, body: Json) -> web.StreamResponse:
        """Anthropic's count is free and no model call, so it only passes through."""
        reply, data = Reply(api), dumps(body | {"model": self.model})
        await self._services.sender.send(data, reply, agent, None, subpath="/count_tokens")
        return agent.drop() if reply.transport_error else await agent.finish()

    def limit_prompts(self, tokens: int) -> None:
        self._prompt_limit = PromptLimit(tokens)

    def so_far(self) -> Outcome:
        """With every call that has ended. Not for the event loop."""
        return self._outcome or self._books.ask_and_wait(lambda: self._account.outcome)

    def outcome(self) -> Outcome:
        """Once the traffic is closed. Not for the event loop."""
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
        if (limit := self._prompt_limit) is None:
            return None

        def check() -> ProviderError | None:
            if error := limit.check(call, self._account.outcome.calls):
                self._account.record_unsent(evolve(call, error=error.message))
                self._account.note_fault(ProviderFault(error=error))
            return error

        return await self._books.ask(check)
