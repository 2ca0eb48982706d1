"""A request's history in its API's own form, and in one form for all three APIs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from soma_bench._model.work import Message, Wire
from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import unmarked
from soma_bench._wires.conversion import to_chat
from soma_bench._wires.text import text_of


def route_of(wire: Wire) -> str:
    """An API's path without its version, such as `/chat/completions`."""
    return APIS[wire].path


def unseen_history(wire: Wire, body: Mapping[str, Any]) -> str | None:
    """Why no miner can work on this request, if part of its history is not in it."""
    if reference := APIS[wire].unseen_history(body):
        return (
            f"The request has {reference}, so the provider holds history that no miner can be "
            "shown. Set the agent to send its whole history in each request."
        )
    return None


def messages_of(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history in its API's own form."""
    history = body.get(APIS[wire].history_field)
    if isinstance(history, str):
        return [{"role": "user", "content": history}]
    if isinstance(history, list):
        return history
    return []


def with_messages(wire: Wire, body: Mapping[str, Any], messages: list[Message]) -> dict[str, Any]:
    """The request with this history. One that was a plain text stays so while it can."""
    field = APIS[wire].history_field
    match body.get(field), messages:
        case str(), [{"role": "user", "content": str(text)}]:
            return {**body, field: text}
    return {**body, field: messages}


def preamble_of(wire: Wire, body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that the model reads ahead of the history, such as its tools, without marks."""
    return {name: unmarked(body.get(name)) for name in APIS[wire].preamble_fields}


def as_chat(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history as Chat Completions messages whose content is text, system first.

    For reading, not for sending: images and signatures are left out.
    """
    api = APIS[wire]
    chat: list[Message] = []
    if api.system_field and (system := text_of(body.get(api.system_field))):
        chat.append({"role": "system", "content": system})
    for item in messages_of(wire, body):
        for message in to_chat(item, escaped=True):
            if api.splits_replies and chat and chat[-1]["role"] == message["role"] == "assistant":
                chat[-1] = _joined(chat[-1], message)
            else:
                chat.append(message)
    return chat


def _joined(first: Message, second: Message) -> Message:
    joined = first | second
    for key in first.keys() & second.keys():
        if key != "role":
            joined[key] = first[key] + second[key]
    return joined
