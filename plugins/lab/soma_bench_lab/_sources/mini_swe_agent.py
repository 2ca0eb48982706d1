"""Conversations from mini-swe-agent's trajectories, of version 1 or 2."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import Message, UsageError, Wire
from soma_bench.messages import as_chat, blocks, outline
from soma_bench_lab._sources import counts, saved
from soma_bench_lab._sources.conversations import Conversation, Request, wire_of

Json = Mapping[str, Any]

_OWN_NOTES = {"response", "actions", "raw_output", "interrupt_type", "exit_status"}


def wrote(row: Json) -> bool:
    """Whether it is such a trajectory, or only the messages of one."""
    if str(row.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    if isinstance(row.get("usage"), list):  # a transcript that was made of one
        return False
    if "messages" in row and "exit_status" in saved.part(row, "info"):
        return True
    messages = blocks(dict(row), field="messages")
    return any(
        each.get("role") == "exit" or saved.part(each, "extra").keys() & _OWN_NOTES
        for each in messages
    )


def conversations(name: str, row: Json) -> Iterator[Conversation]:
    """Its one conversation. Raises `UsageError` if it is not valid."""
    messages = _messages(row)
    requests = list(_requests(row, messages))
    is_short = _calls_made(row) > len(requests)
    yield Conversation(name, requests, (counts.MISSING_CALLS,) if is_short else ())


def _messages(row: Json) -> list[Message]:
    messages = row.get("messages")
    if not isinstance(messages, list):
        raise UsageError('expected "messages" with a list of messages')
    for index, message in enumerate(messages):
        if not (_is_item(message) or saved.part(message).get("role") == "exit"):
            saved.check_role(message, f"message {index}", "messages")
    return messages


def _requests(row: Json, messages: list[Message]) -> Iterator[Request]:
    wire: Wire = "responses" if any(map(_is_item, messages)) else wire_of(messages, row)
    config = saved.part(row, "info", "config", "model")
    is_marked = bool(config.get("set_cache_control")) or any(map(saved.has_mark, messages))
    model = config.get("model_name") or row.get("model")
    body = saved.body_of(row, model, is_marked=is_marked)
    history: list[Message] = []
    calls = 0
    for message in messages:
        if history and (_is_reply(message) or _stands_for_a_reply(message, history)):
            calls += 1
            response = _response(message)
            request = Request(
                wire=wire,
                messages=list(history),
                body=body | {"model": response.get("model") or model},
                reply=_reply(message),
            )
            usage = saved.part(response, "usage")
            cost = usage.get("cost") or saved.part(message, "extra").get("cost")
            yield counts.with_usage(request, {**usage, "cost": cost})
        history += _as_sent(message, wire)
    # Version 2 also counts a last call that failed, as when the context was too long.
    has_failed = bool(history) and messages[-1].get("role") == "exit"
    if has_failed and _calls_made(row) == calls + 1 and outline(history[-1]).role != "assistant":
        yield Request(wire=wire, messages=history, body=body, billed=False)


def _calls_made(row: Json) -> int:
    return saved.count(saved.part(row, "info", "model_stats"), "api_calls")


def _is_item(message: object) -> bool:
    """Whether it is in the form of the Responses API, whose replies are saved whole."""
    if not isinstance(message, dict):
        return False
    if message.get("type") == "message":
        return bool(blocks(message, "input_text"))
    return message.get("object") == "response" or message.get("type") == "function_call_output"


def _is_reply(message: Message) -> bool:
    return message.get("role") == "assistant" or message.get("object") == "response"


def _stands_for_a_reply(message: Message, history: list[Message]) -> bool:
    """Version 2 keeps only its complaint about a reply with no valid action, which was billed."""
    is_complaint = saved.part(message, "extra").get("interrupt_type") == "FormatError"
    return is_complaint and outline(history[-1]).role != "assistant"


def _response(message: Message) -> Json:
    if message.get("object") == "response":
        return message
    return saved.part(message, "extra", "response")


def _reply(message: Message) -> Message | None:
    if message.get("role") == "assistant":
        return saved.as_sent(message)
    match _response(message):
        case {"output": [_, *_] as items}:
            return next(iter(as_chat("responses", {"input": items})), None)
        case {"choices": [{"message": dict(reply)}, *_]}:
            return saved.as_sent({"role": "assistant", **reply})
    if text := saved.part(message, "extra").get("model_response"):
        return {"role": "assistant", "content": text}
    return None


def _as_sent(message: Message, wire: Wire) -> list[Message]:
    if message.get("role") == "exit":
        return []
    if wire != "responses":
        return [saved.as_sent(message)]
    items = blocks(message, field="output") if message.get("object") == "response" else [message]
    return [
        {key: value for key, value in item.items() if key != "extra" and value is not None}
        for item in items
    ]
