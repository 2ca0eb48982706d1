"""Answering an agent that asks how many tokens a request has. That is no model call.

An agent cuts a long file by the answer, so all arms must get the provider's counts, or all ours.
"""

from __future__ import annotations

import math
import time

from aiohttp import web
from attrs import evolve

from soma_bench._providers.errors import Circumstances, Meaning, ProviderError
from soma_bench._proxy.delivery import Services
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.outcome import ProviderFault
from soma_bench._proxy.recovery import FEW_RETRIES, Recovery, Try
from soma_bench._proxy.reply import Reply
from soma_bench._wires.api import Api, Body, dig
from soma_bench._wires.cache_marks import unmarked
from soma_bench.files import dumps
from soma_bench.messages import messages_of, prompt_text
from soma_bench.metering._estimates import BYTES_PER_TOKEN

_COUNT = "input_tokens"
# HTTP statuses. The first are what a server says on a route that it does not have.
_NO_SUCH_ROUTE = (200, 401, 404, 501)
_ABOUT_THE_REQUEST = (400, 413, 422)


class TokenCounter:
    """Gives the provider's counts, or ours if the endpoint has none to give."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._endpoint = services.endpoint
        self._traffic = services.traffic

    async def ask_provider(self, agent: Downstream, body: Body, subpath: str) -> web.StreamResponse:
        """The endpoint's first count, or its first failure to give one, decides for all arms."""
        endpoint = self._endpoint
        if endpoint.gives_counts is False:
            return self.estimate(agent.api, body)
        error, retries = await self._send_until_settled(agent, body, subpath)
        if error and self._traffic.closing.is_set():  # its tries were cut short, and show nothing
            return await agent.refuse(502, error.message)
        is_malformed = error is not None and error.status in _ABOUT_THE_REQUEST
        if endpoint.gives_counts is None and not is_malformed:
            endpoint.gives_counts = error is None
        if endpoint.gives_counts is False:
            return self.estimate(agent.api, body)
        if error and not is_malformed:
            return await self._end_attempt(agent, error, retries)
        self._traffic.forwarded_counts += 1
        return await agent.finish()

    def estimate(self, api: Api, body: Body) -> web.Response:
        """It goes by nothing but the request, so that the agent is told the same in every arm."""
        self._traffic.estimated_counts += 1
        preamble = [unmarked(body[name]) for name in api.preamble_fields if body.get(name)]
        text = prompt_text(messages_of(api.wire, body))
        size = sum(len(dumps(part)) for part in preamble) + len(text.encode(errors="replace"))
        return web.json_response({_COUNT: max(1, math.ceil(size / BYTES_PER_TOKEN))})

    async def _send_until_settled(
        self, agent: Downstream, body: Body, subpath: str
    ) -> tuple[ProviderError | None, int]:
        """Why there is no count, if there is none, and how many retries were made."""
        sender, began = self._services.sender, time.monotonic()
        named = {**body, "model": sender.upstream.model}
        data = self._traffic.bodies.write(named, agent.api.history_field)
        # This route cannot show that the key or the model is wrong. A model call does that.
        circumstances = Circumstances(
            provider=sender.upstream.provider, request=data, has_answered=True
        )
        recovery = Recovery(
            self._services.retries,
            has_answered=True,
            miner_changed=False,
            may_need=lambda *_: False,
        )
        while True:
            reply = Reply(agent.api)
            await sender.send(data, reply, agent, on_relay=None, subpath=subpath)
            error = _fault(reply, circumstances)
            if error is None or not self._may_pass(error, recovery.retries):
                return error, recovery.retries
            following = recovery.after(Try(repairs=frozenset()), error, was_stale=reply.was_stale)
            if following is None or self._traffic.closing.is_set():
                return error, recovery.retries
            self._traffic.lost_time.add(began, time.monotonic() + following.wait)
            await self._traffic.pause(following.wait)

    def _may_pass(self, error: ProviderError, retries: int) -> bool:
        """Some gateways fail on every count, so one that has given none gets only a few tries."""
        if error.status in _ABOUT_THE_REQUEST and error.meaning is not Meaning.ROUTERS_REFUSAL:
            return False
        is_in_doubt = error.status not in _NO_SUCH_ROUTE and retries < FEW_RETRIES
        return bool(self._endpoint.gives_counts) or is_in_doubt

    async def _end_attempt(
        self, agent: Downstream, error: ProviderError, retries: int
    ) -> web.StreamResponse:
        """The agent would go on with an estimate of its own, which no other arm had."""
        error = evolve(error, message=f"A count of tokens failed. {error.message}")
        books, fault = self._services.books, ProviderFault(error=error, lasted_retries=retries)
        await books.ask(lambda: books.account.halt(fault))
        return await agent.refuse(502, error.message)


def _fault(reply: Reply, circumstances: Circumstances) -> ProviderError | None:
    if reply.is_refusal or reply.error or reply.transport_error:
        return reply.fault(circumstances)
    if isinstance(dig(reply.body(), _COUNT), int):
        return None
    return ProviderError(Meaning.PASSING, f"The reply has no {_COUNT}.", status=reply.status)
