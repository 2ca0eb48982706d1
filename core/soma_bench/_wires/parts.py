"""The parts of one message, or of one item of a Responses request."""

from __future__ import annotations

from typing import NamedTuple

from soma_bench._model.work import Message

MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "document", "file", "input_file")


def blocks(message: Message, kind: str | None = None, field: str = "content") -> list[Message]:
    """The objects in a message's list of content parts or tool calls."""
    parts = message.get(field)
    if not isinstance(parts, list):
        return []
    return [each for each in parts if isinstance(each, dict) and kind in (None, each.get("type"))]


def call_ids(message: Message) -> list[str]:
    """The ids of the tool calls that the message makes."""
    if "call_id" in message and str(message.get("type")).endswith("_call"):
        return [str(message["call_id"])]
    calls = blocks(message, field="tool_calls") + blocks(message, "tool_use")
    return [str(call.get("id")) for call in calls]


def result_ids(message: Message) -> list[str]:
    """The ids of the tool calls that the message answers."""
    if message.get("role") == "tool":
        return [str(message.get("tool_call_id"))]
    if "call_id" in message and _is_output(message):
        return [str(message["call_id"])]
    return [str(block.get("tool_use_id")) for block in blocks(message, "tool_result")]


def signed_reasoning(message: Message) -> list[Message]:
    """The blocks of reasoning that the provider has signed, and refuses if they are altered."""
    details = blocks(message, field="reasoning_details")
    signed = [each for each in details if each.get("signature")]
    return signed + blocks(message, "thinking") + blocks(message, "redacted_thinking")


def media(message: Message) -> list[Message]:
    """The message's images, sounds and files, and then those inside its tool results."""
    parts = blocks(message) + blocks(message, field="output")
    inner = [block for part in parts for block in blocks(part)]
    return [block for block in parts + inner if block.get("type") in MEDIA_TYPES]


class Outline(NamedTuple):
    """What tells a message from its neighbours, whatever becomes of its text."""

    role: str
    call_ids: tuple[str, ...] = ()
    result_ids: tuple[str, ...] = ()


def outline(message: Message) -> Outline:
    """The message's role, and the ids of the tool calls that it makes and answers."""
    return Outline(_role(message), tuple(call_ids(message)), tuple(result_ids(message)))


def has_same_outline(one: Message, other: Message) -> bool:
    """As comparing their outlines, but quick for the usual edit, which is to a plain text."""
    content = other.get("content")
    is_text = isinstance(content, str) and isinstance(one.get("content"), str)
    return (is_text and one | {"content": content} == other) or outline(one) == outline(other)


def _role(message: Message) -> str:
    """An item of a Responses request has the role that it would have in Chat."""
    if "role" in message or "type" not in message:
        return str(message.get("role"))
    kind = str(message["type"])
    if _is_output(message):
        return "tool"
    return "assistant" if kind == "reasoning" or kind.endswith("_call") else kind


def _is_output(item: Message) -> bool:
    return str(item.get("type")).endswith("_output")
