"""The path of a model call. Each stage hands on a new, frozen `Call`.

    read the request        bodies, traffic
    translate it            translating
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
import functools
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from aiohttp import web
from attrs import evolve

from soma_bench._errors import UsageError
from soma_bench._model.findings import Failure
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.bookkeeper import ABANDONED, Bookkeeper, NotAdmitted
from soma_bench._proxy.compression import MinerStage
from soma_bench._proxy.counting import TokenCounter
from soma_bench._proxy.delivery import Delivery, Services
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.outcome import Outcome, ProviderFault
from soma_bench._proxy.prompt_limit import PromptLimit
from soma_bench._proxy.translating import TranslatedDownstream, TranslationStage
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json
from soma_bench.files import dumps
from soma_bench.recording import Call

if TYPE_CHECKING:
    from soma_bench._proxy.forwarding.pairing import Pairing


class _Untranslatable(Exception):
    """The request goes no further than the proxy, but the attempt goes on."""


class Pipeline:
    """The calls of one token, under one account."""

    def __init__(
        self, services: Services, translation: TranslationStage | None, miner: MinerStage | None
    ) -> None:
        self.token = f"soma-{secrets.token_hex(16)}"
        self.model = services.sender.upstream.model
        self.traffic = services.traffic
        self.services = services
        self._books = services.books
        self._account = services.books.account
        self._counter = TokenCounter(services)
        self._translation = translation
        self._miner = miner
        # One thread, so that the miner sees the calls in their order.
        self._miner_thread = ThreadPoolExecutor(1, "soma-miner")
        self._prompt_limit: PromptLimit | None = None
        self._outcome: Outcome | None = None

    async def handle(
        self, request: web.BaseRequest, api: Api, body: Json, raw: bytes
    ) -> web.StreamResponse:
        """Take one request through every stage, and answer the agent."""
        return await self.run(request, self.traffic.arrival(api, body, raw))

    async def run(
        self, request: web.BaseRequest, call: Call, pairing: Pairing | None = None
    ) -> web.StreamResponse:
        """The same for a call that has arrived. With `pairing`, a forwarder has made it."""
        api = APIS[call.wire]
        translation = self._translation_from(api)
        if translation is None:
            return await self._run_stages(call, Downstream(request, api), None, pairing)
        agent = TranslatedDownstream(request, call.request, translation, self._books)
        with agent.kept_waiting():
            return await self._run_stages(call, agent, translation, pairing)

    async def handle_own(self, caller: Downstream, body: Json) -> Call:
        """The same for a request that this program makes. `caller` keeps the answer."""
        call = self.traffic.arrival(caller.api, body, dumps(body))
        await self._run_stages(call, caller, None, None)
        return call

    async def _run_stages(
        self,
        call: Call,
        agent: Downstream,
        translation: TranslationStage | None,
        pairing: Pairing | None,
    ) -> web.StreamResponse:
        agents_call = call
        note_fault: Callable[[ProviderFault], None] = self._account.note_fault
        try:
            self.traffic.fallbacks.note_request(agents_call)
            if translation:
                call = await self._books.ask(lambda: self._translate(call, translation))
            if self._miner:
                call = await self._compress(call, self._miner)
            if pairing:
                call = await self._books.ask(lambda: pairing.paired(call))
                note_fault = functools.partial(pairing.note_fault, call)
            if too_long := await self._check_length(call):
                return await agent.refuse_as_too_long(too_long.message)
            delivery = Delivery(self.services, call, agent, note_fault)
            response = await delivery.run()
            if delivery.was_refused:
                self.traffic.fallbacks.note_refusal(agents_call)
            return response
        except _Untranslatable as error:
            self.traffic.fallbacks.note_refusal(agents_call)
            return await agent.refuse(400, str(error))
        except NotAdmitted as refused:
            status = 402 if refused.failure.kind == "budget" else 400
            return await agent.refuse(status, str(refused))
        except Exception as error:  # noqa: BLE001 (a call that we mishandled must spoil its attempt)
            failure = Failure.of(error, "run")
            self._books.tell(lambda: self._account.halt(failure))
            return await agent.refuse(500, f"The proxy failed: {type(error).__name__}")

    def _translate(self, call: Call, translation: TranslationStage) -> Call:
        try:
            return translation.apply(call)
        except UsageError as error:
            message = f"The request cannot be translated. {error.cause}"
            self._account.record_unsent(evolve(call, error=message))
            # The agent may go on with another request. If it ends here, that is no verdict on it.
            fault = ProviderError(Meaning.UNUSABLE, message, remedy=error.remedy or "")
            self._account.note_fault(ProviderFault(error=fault))
            raise _Untranslatable(f"{message} {fault.remedy}".strip()) from error

    async def _compress(self, call: Call, miner: MinerStage) -> Call:
        def mine() -> tuple[Call, Failure | None]:
            mined = miner.apply(call)
            return mined, miner.failure_after(mined)

        try:
            # A miner need not work on a call that a limit is about to stop.
            if failure := await self._books.ask(self._account.refusal):
                raise self._books.turn_away(call, failure)
            loop = asyncio.get_running_loop()
            mined, failure = await loop.run_in_executor(self._miner_thread, mine)
        except asyncio.CancelledError:
            self._books.tell(lambda: self._account.record_unsent(evolve(call, error=ABANDONED)))
            raise
        if failure:
            raise self._books.turn_away(mined, failure)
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

    async def count_tokens(
        self, request: web.BaseRequest, api: Api, body: Json, subpath: str
    ) -> web.StreamResponse:
        """Answer a request for a count of tokens. It is no call, so it has no stages."""
        if self._translation_from(api):  # the provider is not taken to speak this API
            return self._counter.estimate(api, body)
        return await self._counter.ask_provider(Downstream(request, api), body, subpath)

    async def list_models(self, request: web.BaseRequest) -> web.StreamResponse:
        """There is only one."""
        models = [{"id": self.model, "object": "model"}]
        return web.json_response({"object": "list", "data": models})

    def as_translated(self, call: Call) -> Call:
        """The call in the form that a recording has. It may block."""
        translation = self._translation_from(APIS[call.wire])
        return translation.preview(call) if translation else call

    @property
    def books(self) -> Bookkeeper:
        """The way to its account."""
        return self._books

    def _translation_from(self, api: Api) -> TranslationStage | None:
        stage = self._translation
        return stage if stage and stage.translator.agent_wire == api.wire else None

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
                fallbacks=frozenset(self.traffic.fallbacks.changed),
                forwarded_counts=self.traffic.forwarded_counts,
                estimated_counts=self.traffic.estimated_counts,
                refused_routes=self.traffic.refused_routes.counts,
                turned_away=tuple(self.traffic.turned_away.counts),
            )
            self.services.endpoint.recent_attempts.append(self._outcome.calls)
        return self._outcome
