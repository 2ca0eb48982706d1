"""What Jev may be asked, what counts as its answer, and what that costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from soma_bench._model.miner_services import ServiceAnswer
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


def body_of(request: Mapping[str, Any]) -> Json:
    """What is posted for a miner's request."""
    return {
        "model": request.get("model") or OFFER["default_model"],
        "state": request.get("state"),
        "questions": request.get("questions"),
    }


def flaw(body: Mapping[str, Any]) -> str | None:
    """Why it is not sent, if it is not. The questions' own form is Jev's to judge."""
    if body["model"] not in OFFER["models"]:
        return f"the model is {body['model']!r:.60}; use one of {', '.join(OFFER['models'])}"
    if body["state"] is None:
        return "state must not be null"
    if not (isinstance(body["questions"], dict) and body["questions"]):
        return "questions must be an object with at least one question"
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
    tokens: float = used.input_tokens or 0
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
