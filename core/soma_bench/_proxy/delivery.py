"""Getting one of the agent's requests answered, with as many tries as that takes."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable

from aiohttp import web
from attrs import evolve, frozen

from soma_bench._providers.errors import Circumstances, Meaning, ProviderError
from soma_bench._providers.requests import Repair
from soma_bench._proxy.bookkeeper import ABANDONED, Bookkeeper
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.endpoint import Endpoint
from soma_bench._proxy.meter import metered
from soma_bench._proxy.outcome import ProviderFault
from soma_bench._proxy.recovery import REFUSALS, Recovery, RetryPolicy, Try
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.routing import Routing
from soma_bench._proxy.sending import Sender
from soma_bench._proxy.shaping import OutgoingRequest
from soma_bench._proxy.traffic import Traffic
from soma_bench._wires import APIS
from soma_bench.recording import Call


@frozen(kw_only=True)
class Services:
    """What all the calls of one attempt use."""

    sender: Sender
    endpoint: Endpoint
    routing: Routing
    books: Bookkeeper
    traffic: Traffic
    retries: RetryPolicy


@frozen
class _Tried:
    call: Call
    reply: Reply
    error: ProviderError | None


class Delivery:
    """The tries of one request. Each is a call of its own in the recording."""

    def __init__(
        self,
        services: Services,
        call: Call,
        agent: Downstream,
        note_fault: Callable[[ProviderFault], None],
    ) -> None:
        self.was_refused = False
        """The agent was told that the provider does not take the request."""
        self._services = services
        self._books = services.books
        self._account = services.books.account
        self._traffic = services.traffic
        self._call = call
        self._agent = agent
        self._note_fault = note_fault
        self._api = APIS[call.wire]
        self._request_number = self._traffic.requests
        self._recovery = Recovery(
            services.retries,
            has_answered=services.endpoint.has_answered,
            miner_changed=call.miner == "changed",
            may_need=self._may_need,
        )

    async def run(self) -> web.StreamResponse:
        """Try until the provider answers, the agent has seen a fault, or nothing is left to try."""
        began = time.monotonic()
        if self._services.routing.is_open and await self._services.endpoint.wait_for_first_reply():
            self._traffic.lost_time.add(began, time.monotonic())
        this = Try(repairs=self._services.endpoint.repairs)
        while True:
            tried = await self._send(this)
            # A control is only a test: neither its reply nor its error is the agent's.
            if not this.control:
                if tried.error is None:
                    self._traffic.note_answered(self._request_number)
                    self._settle(tried.call, tried.reply)
                    return await self._agent.answer(tried.reply)
                error = tried.error

            following = None
            if self._agent_is_waiting():
                following = self._recovery.after(this, tried.error, was_stale=tried.reply.was_stale)
            relayed = following is None and not this.control
            self._settle(evolve(tried.call, relayed=relayed), tried.reply)
            if following:
                self._traffic.lost_time.add(began, time.monotonic() + following.wait)
                await self._wait(following.wait, error)
            if following is None or not self._agent_is_waiting():
                return await self._give_up(error, tried.reply if relayed else None)
            self._books.tell(self._account.note_retry)
            self._call = self._traffic.renumbered(self._call)
            this = following

    async def _send(self, this: Try) -> _Tried:
        """Shape, admit and send one try. The caller must settle it."""
        outgoing = self._outgoing(control=this.control)
        sent = outgoing.shaped(this.repairs)
        call = evolve(self._call, sent=sent, control=this.control)
        data = self._traffic.bodies.write(sent, self._api.history_field)
        reply = Reply(self._api)
        began = time.monotonic()

        @functools.cache  # once, whether at a stream's start or at the reply's end
        def note_accepted() -> None:
            self._services.routing.note_served_by(reply.host)
            self._services.endpoint.note_accepted(outgoing, this.repairs, this.guess)
            self._traffic.repairs |= outgoing.repairs_in_effect(this.repairs)

        await self._books.admit(call)
        try:
            on_relay = None if this.control else note_accepted
            await self._services.sender.send(data, reply, self._agent, on_relay)
        except BaseException:
            self._abandon(evolve(call, seconds=_since(began)), reply, began)
            raise
        circumstances = Circumstances(
            provider=outgoing.upstream.provider,
            request=data,
            has_answered=self._services.endpoint.has_answered,
        )
        error = reply.fault(circumstances)
        if error is None:
            note_accepted()
        message = error.message if error else call.error  # a miner's fault may be there
        return _Tried(evolve(call, seconds=_since(began), error=message), reply, error)

    def _settle(self, call: Call, reply: Reply) -> None:
        """Meter, charge and record a try, off the event loop."""
        provider = self._services.sender.upstream.provider
        endpoint = self._services.endpoint

        def meter_and_record() -> None:
            billed = metered(call, reply, provider, self._account.pricing)
            self._account.settle(billed, list(endpoint.recent_attempts))

        self._books.tell(meter_and_record)

    def _abandon(self, call: Call, reply: Reply, began: float) -> None:
        """The attempt ended first, which says nothing about the provider."""
        self._settle(evolve(call, error=ABANDONED), reply)
        waited = (self._traffic.closed_at or time.monotonic()) - began
        was_last = self._request_number == self._traffic.requests
        self._books.tell(lambda: self._account.note_abandoned(waited, was_last=was_last))

    async def _wait(self, seconds: float, error: ProviderError) -> None:
        if not seconds:
            return
        number = self._recovery.retries
        if number > 1:  # a single retry is no news
            news = f"Retry {number} of a model call in {seconds:.0f} s. {error.message}"
            self._books.tell(lambda: self._services.retries.notify(news))
        await self._traffic.pause(seconds)

    async def _give_up(self, error: ProviderError, held: Reply | None) -> web.StreamResponse:
        """Pass the error on. `held` is the reply with it, if the agent's end still holds that."""
        self.was_refused = error.meaning in REFUSALS
        host = self._services.routing.host
        fault = ProviderFault(error=error, pinned_host=host, route=self._api.path)
        if self._agent_is_waiting():
            blamed = self._recovery.blames_miner(error)
            fault = evolve(fault, lasted_retries=self._recovery.retries, caused_by_miner=blamed)
        # An agent that tired of our retries may have asked again, and got its answer.
        has_moved_on = self._traffic.latest_answered > self._request_number
        if self._agent_is_waiting() or self._agent.has_seen_reply or not has_moved_on:
            self._books.tell(lambda: self._note_fault(fault))
        if error.meaning is Meaning.OVERFLOW and not self._agent.has_seen_reply:
            return await self._agent.refuse_as_too_long(error.message)
        if held is None:
            return await self._agent.refuse(error.status or 502, error.message)
        return await self._agent.pass_error(error, held)

    def _agent_is_waiting(self) -> bool:
        agent = self._agent
        return not (agent.has_seen_reply or agent.has_hung_up or self._traffic.closing.is_set())

    def _may_need(self, repair: Repair, repairs: frozenset[Repair]) -> bool:
        return self._services.endpoint.may_need(repair, self._outgoing(control=False), repairs)

    def _outgoing(self, *, control: bool) -> OutgoingRequest:
        assert self._call.sent is not None
        return OutgoingRequest(
            api=self._api,
            upstream=self._services.sender.upstream,
            body=self._call.request if control else self._call.sent,
            agents_body=self._call.request,
            host=self._services.routing.host,
        )


def _since(began: float) -> float:
    return round(time.monotonic() - began, 4)
