"""Reading the body of `POST /transform`."""

from __future__ import annotations

from typing import Any

from attrs import field, frozen

from soma_bench import Message, ModelRequest, files
from soma_bench.messages import messages_of, unseen_history
from soma_bench_lab._sources.conversations import wire_of

PROTOCOL = "soma-compressor-services/1"
_LONGEST_DEADLINE_MS = 300_000


@frozen
class Transform:
    """What a caller wants compressed, and what it offers the miner."""

    payload: dict[str, Any] = field(repr=False)
    request: ModelRequest
    offers: dict[str, dict[str, Any]]


def parse(content: bytes, protect: str) -> Transform:
    """Raises `ValueError` with the cause."""
    body = files.loads(content)
    if not isinstance(body, dict) or not isinstance(body.get("payload"), dict):
        raise ValueError('expected {"path": ..., "payload": {...}}')
    payload = body["payload"]
    messages = _history(payload)
    path = "/" + str(body.get("path") or "chat/completions").lstrip("/")
    wire = wire_of(messages, payload, path=path)
    if cause := unseen_history(wire, payload):
        raise ValueError(cause)
    request = ModelRequest(wire=wire, path=path, messages=messages, task=_task(body, protect))
    return Transform(payload, request, _offers(body.get("services")))


def _history(payload: dict[str, Any]) -> list[Message]:
    name = "input" if wire_of([], payload) == "responses" else "messages"
    history = payload.get(name) or []
    if name == "input" and isinstance(history, str):
        return messages_of("responses", payload)
    if not isinstance(history, list) or not all(isinstance(each, dict) for each in history):
        raise ValueError(f"payload.{name} must be a list of objects")
    return history


def _task(body: dict[str, Any], protect: str) -> str | None:
    """None leaves it to be read from the messages, unless the caller may have removed it."""
    match body:
        case {"context": {"task": str(task)}}:
            return task
    return "" if protect == "none" else None


def _offers(services: object) -> dict[str, dict[str, Any]]:
    match services:
        case {"protocol": protocol, "offer": dict(offer)} if protocol == PROTOCOL:
            offers = {name: each for name, each in offer.items() if isinstance(each, dict)}
        case _:
            return {}
    for name, limits in offers.items():
        deadline = limits.get("deadline_ms") or 0
        if not (isinstance(deadline, int | float) and 0 <= deadline <= _LONGEST_DEADLINE_MS):
            raise ValueError(f"deadline_ms of {name} must be from 0 to {_LONGEST_DEADLINE_MS}")
    return offers
