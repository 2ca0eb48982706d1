"""Reading the parts of a Chat Completions or Anthropic message, however malformed it is."""

from __future__ import annotations

from soma_bench._model.work import Message

__all__ = ["blocks", "call_ids", "outline", "result_ids"]


def blocks(message: Message, kind: str | None = None, field: str = "content") -> list[Message]:
    """The objects in a message's list of content parts or tool calls."""
    parts = message.get(field)
    if not isinstance(parts, list):
        return []
    return [each for each in parts if isinstance(each, dict) and kind in (None, each.get("type"))]


def call_ids(message: Message) -> list[str]:
    calls = blocks(message, field="tool_calls") + blocks(message, "tool_use")
    return [str(call.get("id")) for call in calls]


def result_ids(message: Message) -> list[str]:
    if message.get("role") == "tool":
        return [str(message.get("tool_call_id"))]
    return [str(block.get("tool_use_id")) for block in blocks(message, "tool_result")]


def outline(message: Message) -> tuple[object, list[str], list[str]]:
    """What tells a message from its neighbours, whatever becomes of its text."""
    return message.get("role"), call_ids(message), result_ids(message)
