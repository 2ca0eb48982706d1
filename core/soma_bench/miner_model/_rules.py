"""What the miner's model may be asked, and the form of its answer. Neither depends on an API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.usage import MINER_MODEL, ModelUsage, Usage
from soma_bench._model.work import Message
from soma_bench.messages import to_chat

NAME = MINER_MODEL
OFFER: Mapping[str, Any] = {
    "ops": ["complete"],
    "default_max_tokens": 4096,
    "max_rounds": 50,
    "max_calls": 200,
    "max_request_bytes": 4_194_304,
}
"""The limits are for one request of the agent's. `--call-timeout` takes a deadline's place."""
NOT_CHOSEN = (
    "no model is on offer. Name one with --miner-model. Or give --no-services, which measures "
    "the miner without it."
)

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "user",
    "assistant": "assistant",
}
_COUNTS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")


def body_of(request: Mapping[str, Any]) -> dict[str, Any]:
    """A miner's request, with its defaults. A text stands for one message of the user's."""
    body = {"messages": None, "max_tokens": None, "temperature": None, **request}
    if isinstance(body["messages"], str):
        body["messages"] = [{"role": "user", "content": body["messages"]}]
    if body["max_tokens"] is None:
        body["max_tokens"] = OFFER["default_max_tokens"]
    return body


def flaw(body: Mapping[str, Any]) -> str | None:
    """Why the request is not sent, if it is not."""
    if unknown := sorted(body.keys() - body_of({}).keys()):
        return f"there is no field {unknown[0]!r:.60}; use messages, max_tokens and temperature"
    messages = body["messages"]
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        return f"messages must be a text, or a list of objects with a role of {', '.join(_ROLES)}"
    if not any(each["role"] == "user" for each in plain_messages(messages)):
        return "messages must have a user's message with some text"
    if type(body["max_tokens"]) is not int or body["max_tokens"] < 1:
        return "max_tokens must be a whole number of 1 or more"
    temperature = body["temperature"]
    if temperature is not None and not (type(temperature) in (int, float) and temperature >= 0):
        return "temperature must be a number of 0 or more"
    return None


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and str(message.get("role")) in _ROLES


def plain_messages(messages: Sequence[Message]) -> list[Message]:
    """With only text, so that every API takes any stretch of an agent's history.

    Tool calls and their results are written out, and neighbours with one role are joined.
    """
    plain: list[Message] = []
    for message in (each for item in messages for each in to_chat(item)):
        role, text = _ROLES.get(message["role"], "user"), _text_of(message)
        if not text.strip():
            continue
        if plain and plain[-1]["role"] == role:
            plain[-1]["content"] += f"\n\n{text}"
        else:
            plain.append({"role": role, "content": text})
    return plain


def _text_of(message: Message) -> str:
    if message["role"] == "tool":
        return f"[tool result]\n{message['content']}"
    tools = (call["function"] for call in message.get("tool_calls", ()))
    calls = [f"[tool call] {tool['name']} {tool['arguments']}" for tool in tools]
    return "\n".join(filter(None, [message["content"], *calls]))


def answer_with(text: str, *, model: str, was_cut: bool, usage: Usage) -> ServiceAnswer:
    """What the miner gets of a reply."""
    response = {
        "text": text,
        "model": model,
        "finish_reason": "length" if was_cut else "stop",
        "usage": {name: getattr(usage, name) for name in (*_COUNTS, "cost")},
    }
    return ServiceAnswer(response=response)


def usage_of(answer: ServiceAnswer) -> ModelUsage:
    """What the reply in an answer used. An error counts as nothing."""
    if answer.response is None:
        return ModelUsage()
    stored = answer.response["usage"]
    usage = Usage(**{name: stored[name] for name in (*_COUNTS, "cost")}, calls=1)
    known = evolve(
        usage,
        unknown_calls=int(usage.total_tokens is None),
        known_tokens=sum(stored[name] or 0 for name in _COUNTS),
        known_cost=usage.cost or 0.0,
    )
    return ModelUsage.of(known)
