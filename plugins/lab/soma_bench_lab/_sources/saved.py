"""What agents save: lists of messages, mixed with bookkeeping that no model was sent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from soma_bench import Message, UsageError, files
from soma_bench.messages import blocks, unmarked

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")

_CHAT_FIELDS = (
    *("role", "content", "name", "refusal", "tool_calls", "tool_call_id", "function_call"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content"),
)


def decoded(value: object) -> Any:
    """Data sets often store a list or an object as its JSON. Other text gives None."""
    if not isinstance(value, str):
        return value
    try:
        return files.loads(value)
    except ValueError:
        return None


def part(value: object, *path: str) -> Mapping[str, Any]:
    """The object that these keys lead to, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def count(counts: Mapping[str, Any], name: str) -> int:
    """The whole number under that name, or 0."""
    value = counts.get(name)
    return value if isinstance(value, int) else 0


def checked(messages: object, field: str) -> list[Message]:
    """The value of that field, if it is a list of messages. Otherwise raises `UsageError`."""
    if not isinstance(messages, list):
        raise UsageError(f'expected "{field}" with a list of messages')
    for index, message in enumerate(messages):
        check_role(message, f"message {index}", field)
    return messages


def check_role(message: object, name: str, field: str) -> None:
    """Raise `UsageError` unless it is a message with a role that the APIs have."""
    if not isinstance(message, dict) or not message.get("role"):
        cause = "is not an object with a role"
    elif message["role"] not in _ROLES:
        cause = f"has the role {message['role']!r:.40}"
    else:
        return
    raise UsageError(f'{name} {cause} in "{field}"; use the OpenAI or Anthropic form')


def body_of(row: Mapping[str, Any], model: object, *, is_marked: bool) -> dict[str, Any]:
    """A request without its messages. `is_marked` if its agent marked their end for the cache."""
    body = {"model": model, "tools": decoded(row.get("tools")), "system": row.get("system")}
    if is_marked:
        body["cache_control"] = {"type": "ephemeral"}
    return {name: value for name, value in body.items() if value}


def as_sent(message: Message) -> Message:
    """A Chat message without the agent's own fields, and without cache marks, which move on."""
    sent = {key: value for key, value in message.items() if key in _CHAT_FIELDS and value}
    sent["content"] = message.get("content")
    if has_mark(message) and isinstance(sent["content"], list):
        sent["content"] = [unmarked(block) for block in sent["content"]]
    return sent


def has_mark(message: Message) -> bool:
    """Whether it ended a cache entry when it was saved."""
    return any(each.get("cache_control") for each in (message, *blocks(message)))
