"""What Jev may be asked, what counts as its answer, and what that costs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench._model.usage import ServiceUsage
from soma_bench._providers.usage import reported_cost
from soma_bench.files import dumps

Json = dict[str, Any]

NAME = "jev"
OFFER: Mapping[str, Any] = {
    "ops": ["decide"],
    "default_model": "jev-latest",
    "models": ["jev-latest", "jev-1.13"],
    "max_rounds": 50,
    "max_calls": 500,
    "max_calls_per_round": 16,
    "max_request_bytes": 262_144,
    "deadline_ms": 20_000,
}
"""The limits are for one request of the agent's."""
PRICE_PER_MILLION = 0.042
"""The vendor's list price of input tokens, in dollars. Only budgets use it."""

_BYTES_PER_TOKEN = 2  # fewer than any text has, so that a bound is one
_ABOUT_THE_QUESTION = (400, 403, 413, 422)  # HTTP statuses


def body_of(call: ServiceCall) -> Json:
    """What is posted for a call."""
    return {
        "model": call.request.get("model") or OFFER["default_model"],
        "state": call.request.get("state"),
        "questions": call.request.get("questions"),
    }


def refusal(call: ServiceCall) -> ServiceAnswer | None:
    """The error for a call that is not sent. The questions' own form is Jev's to judge."""
    if call.service != NAME:
        return ServiceAnswer(code="not_offered", message=f"{call.service!r} is not offered")
    if cause := _flaw(call):
        return ServiceAnswer(code="invalid_request", message=cause)
    return None


def _flaw(call: ServiceCall) -> str | None:
    body = body_of(call)
    if call.op not in OFFER["ops"]:
        return f"there is no op {call.op!r}"
    if body["model"] not in OFFER["models"]:
        return f"the model is {body['model']!r:.60}; use one of {', '.join(OFFER['models'])}"
    if body["state"] is None:
        return "state must not be null"
    if not (isinstance(body["questions"], dict) and body["questions"]):
        return "questions must be an object with at least one question"
    # With the standard library's spacing and escapes, as the competition measures it.
    size, limit = len(json.dumps(body)), OFFER["max_request_bytes"]
    if size > limit:
        return f"the request has {size:,} characters of JSON, and the limit is {limit:,}"
    return None


def answer_from(reply: object, status: int) -> ServiceAnswer:
    """What the miner gets of the provider's parsed reply."""
    if not (isinstance(reply, dict) and isinstance(reply.get("answers"), dict)):
        return ServiceAnswer(
            code="upstream_error", message="the reply has no answers", status=status
        )
    usage = reply.get("usage")
    tokens = usage.get("input_tokens") if isinstance(usage, dict) else None
    if type(tokens) is not int or tokens <= 0:
        message = "the reply has no usage.input_tokens"
        return ServiceAnswer(code="upstream_error", message=message, status=status)
    response = {name: reply.get(name) for name in ("model", "answers", "usage")}
    return ServiceAnswer(response=response, status=status)


def usage_of(answer: ServiceAnswer) -> ServiceUsage:
    """What a call used. One that failed counts as nothing."""
    if answer.response is None:
        return ServiceUsage()
    usage = answer.response["usage"]
    return ServiceUsage(calls=1, input_tokens=usage["input_tokens"], cost=reported_cost(usage))


def cost_bound(body: Mapping[str, Any], answer: ServiceAnswer) -> float:
    """The dollars that a budget is charged for a call whose cost may be unknown."""
    used = usage_of(answer)
    tokens: float = used.input_tokens
    if may_be_billed_unseen(answer):
        tokens = len(dumps(body)) / _BYTES_PER_TOKEN
    elif used.cost is not None:
        return used.cost
    return tokens * PRICE_PER_MILLION / 1e6


def is_outage(answer: ServiceAnswer) -> bool:
    """Whether a call that was sent failed through no fault of its question."""
    return answer.code is not None and answer.status not in _ABOUT_THE_QUESTION


def may_be_billed_unseen(answer: ServiceAnswer) -> bool:
    """Whether a call failed although the provider may have worked on it."""
    return answer.code == "timeout" or (answer.code is not None and answer.status == 200)
