"""Answering an agent that asks how many tokens a request has. That is no model call."""

from __future__ import annotations

import math

from aiohttp import web

from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.sending import Sender
from soma_bench._proxy.traffic import Traffic
from soma_bench._wires.api import Api, Body, dig
from soma_bench._wires.cache_marks import unmarked
from soma_bench.files import dumps
from soma_bench.messages import messages_of, prompt_text
from soma_bench.metering._estimates import BYTES_PER_TOKEN

_COUNT = "input_tokens"
_ABOUT_THE_REQUEST = (400, 413, 422)  # HTTP statuses


class TokenCounter:
    """Gives the provider's count, or ours where the provider has none to give."""

    def __init__(self, sender: Sender, traffic: Traffic) -> None:
        self._sender = sender
        self._traffic = traffic

    async def ask_provider(self, agent: Downstream, body: Body, subpath: str) -> web.StreamResponse:
        """Pass on its count, or its refusal of this request. On any other answer, estimate."""
        api = agent.api
        named = {**body, "model": self._sender.upstream.model}
        data = self._traffic.bodies.write(named, api.history_field)
        reply = Reply(api)
        await self._sender.send(data, reply, agent, on_relay=None, subpath=subpath)
        has_count = not reply.is_refusal and isinstance(dig(reply.body(), _COUNT), int)
        if not has_count and reply.status not in _ABOUT_THE_REQUEST:
            return self.estimate(api, body)
        self._traffic.forwarded_counts += 1
        return await agent.finish()

    def estimate(self, api: Api, body: Body) -> web.Response:
        """It goes by nothing but the request, so that the agent is told the same in every arm."""
        self._traffic.estimated_counts += 1
        preamble = [unmarked(body[name]) for name in api.preamble_fields if body.get(name)]
        text = prompt_text(messages_of(api.wire, body))
        size = sum(len(dumps(part)) for part in preamble) + len(text.encode(errors="replace"))
        return web.json_response({_COUNT: max(1, math.ceil(size / BYTES_PER_TOKEN))})
