"""The stage that reads a reply's usage and prices it."""

from __future__ import annotations

import contextlib

from attrs import evolve

from soma_bench._model.usage import Usage
from soma_bench._model.work import Message
from soma_bench._providers import hosts
from soma_bench._providers.usage import count_tokens, hour_cache_tokens, raw_usage, reported_cost
from soma_bench._proxy.reply import Reply
from soma_bench._wires.api import ODD_SHAPE, Api, Body
from soma_bench.messages import as_chat
from soma_bench.prices import Pricing
from soma_bench.recording import Call


def metered(call: Call, reply: Reply, provider: hosts.Provider, pricing: Pricing | None) -> Call:
    """The call with its reply and what was billed for it."""
    api = reply.api
    response = reply.body()
    body: Body = {}
    if isinstance(response, dict) and not reply.is_refusal:
        body = response
    raw = raw_usage(api, body)
    message = message_in(api, body)
    # With nothing written, it is a refusal that only came with the wrong status.
    failed_for_free = reply.error and (message is None or provider.failed_replies_are_free)
    if reply.is_refusal or not reply.may_be_billed or (failed_for_free and not raw):
        usage = Usage(failed_calls=1)
    else:
        usage = _priced(count_tokens(api, raw), raw, pricing)
    return evolve(
        call,
        status=reply.status,
        reply=message,
        response=response,
        finish_reason=api.finish_reason(body),
        usage=usage,
        provider=hosts.facts_of(body, reply.headers) | {"usage": raw},
    )


def _priced(usage: Usage, raw: Body, pricing: Pricing | None) -> Usage:
    cost = reported_cost(raw)
    if cost is None and pricing:
        cost = pricing.cost(usage, hour_cache_tokens=hour_cache_tokens(raw))
    return evolve(usage, cost=cost, known_cost=cost or 0.0)


def message_in(api: Api, body: Body) -> Message | None:
    """What the model said, or None if nothing."""
    with contextlib.suppress(*ODD_SHAPE):
        said = as_chat(api.wire, {api.history_field: api.history_items(body)})
        return next((message for message in said if message["role"] == "assistant"), None)
    return None
