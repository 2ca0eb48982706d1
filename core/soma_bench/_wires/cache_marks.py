"""Marks that end a prompt cache entry, in the block form that Chat and Messages share."""

from __future__ import annotations

from typing import Any

from soma_bench._wires.api import Body

MARK_FIELDS = ("cache_control", "prompt_cache_breakpoint")
# Some agents end each request with a note that the next one lacks, so one mark is not enough.
_LAST_MESSAGES_MARKED = 2


def has_marks(request: Body) -> bool:
    """Whether the request itself, a tool, a message or a block of one has a mark."""
    items = [item for value in request.values() for item in _objects(value)]
    contents = [item["content"] for item in items if isinstance(item.get("content"), list)]
    blocks = [block for content in contents for block in _objects(content)]
    return not set(request).union(*items, *blocks).isdisjoint(MARK_FIELDS)


def marked_history(messages: object, mark: Body) -> Any:
    """With a mark on the system message, and on the last messages that the model did not write."""
    if not isinstance(messages, list):
        return messages
    places = [index for index, message in enumerate(messages) if _takes_mark(message)]
    chosen = places[-_LAST_MESSAGES_MARKED:]
    if places and messages[places[0]].get("role") in ("system", "developer"):
        chosen.append(places[0])
    result = list(messages)
    for index in chosen:
        content = marked_content(messages[index]["content"], mark)
        result[index] = messages[index] | {"content": content}
    return result


def marked_content(content: object, mark: Body) -> Any:
    """With a mark on its last block. Blank text gets none, since a blank block is refused."""
    if isinstance(content, str) and content.strip():
        return [{"type": "text", "text": content, **mark}]
    if isinstance(content, list) and content and isinstance(content[-1], dict):
        return [*content[:-1], {**content[-1], **mark}]
    return content


def with_mark_of(old: object, new: Any) -> Any:
    """The blocks `new`, with a mark on the last that can have one if only `old` had any."""
    marks = [block["cache_control"] for block in _objects(old) if block.get("cache_control")]
    if not marks or not isinstance(new, list):
        return new
    if any(block.get("cache_control") for block in _objects(new)):
        return new
    for index, block in reversed(list(enumerate(new))):
        if isinstance(block, dict) and block.get("type") not in ("thinking", "redacted_thinking"):
            return [*new[:index], block | {"cache_control": marks[-1]}, *new[index + 1 :]]
    return new


def unmarked(value: Any) -> Any:
    """What a provider's cache compares."""
    if isinstance(value, dict):
        return {key: unmarked(each) for key, each in value.items() if key not in MARK_FIELDS}
    if not isinstance(value, list):
        return value
    # Agents turn plain text into a one-block list only to have somewhere to put the mark.
    match parts := [unmarked(each) for each in value]:
        case [{"type": "text", "text": str(text)} as block] if len(block) == 2:
            return text
    return parts


def _takes_mark(message: object) -> bool:
    if not isinstance(message, dict):
        return False
    return message.get("role") != "assistant" and bool(message.get("content"))


def _objects(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        return []
    return [each for each in value if isinstance(each, dict)]


def as_cached(part: Any) -> Any:
    """A part of a prompt as a cache compares it, at the same size.

    No model reads an item's own id, and an agent may give new ones when it rebuilds its history.
    """
    part = unmarked(part)
    if isinstance(part, dict) and isinstance(part.get("id"), str):
        return part | {"id": "-" * len(part["id"])}
    return part
