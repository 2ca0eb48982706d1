"""A Messages request's conversation as Chat Completions messages.

`messages.to_chat` converts. This file decides what it is given, and where its results go.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import Message
from soma_bench.messages import to_chat
from soma_bench_translation._losses import Losses, malformed, untranslatable

_ROLES = ("system", "user", "assistant")


def chat_history(
    request: Mapping[str, Any], losses: Losses, *, carries_reasoning: bool
) -> list[Message]:
    """A conversation that only grows by whole turns gives a list that only grows."""
    history: list[Message] = []
    for number, (role, content) in enumerate(_turns(request, losses)):
        if not carries_reasoning:
            content = [block for block in content if block["type"] != "thinking"]
        # Some models' templates move all system text to the front, which would break the cache.
        if role == "system" and number > 0:
            role = "user"
        for message in to_chat({"role": role, "content": content}):
            # Providers refuse an empty turn. Its neighbours stay apart, as one was already sent.
            if role == "user" or message["content"] or "tool_calls" in message:
                history.append(message)
            elif "reasoning_content" in message:
                losses.add("a turn with only thinking")
    return history


def _turns(request: Mapping[str, Any], losses: Losses) -> Iterator[tuple[str, list[Message]]]:
    """Each role and its blocks, with neighbours of one role merged, as Anthropic does."""
    for role, group in itertools.groupby(_messages(request, losses), key=lambda each: each[0]):
        yield role, [block for _, content in group for block in content]


def _messages(request: Mapping[str, Any], losses: Losses) -> Iterator[tuple[str, list[Message]]]:
    if request.get("system"):
        yield "system", _content("system", request["system"], "system", losses)
    if not isinstance(request.get("messages"), list):
        raise malformed("messages", "a list")
    for index, message in enumerate(request["messages"]):
        if not isinstance(message, dict) or message.get("role") not in _ROLES:
            raise malformed(f"messages.{index}", "a message of the user, assistant or system")
        role, place = message["role"], f"messages.{index}.content"
        yield role, _content(role, message.get("content"), place, losses)


def _content(role: str, content: object, place: str, losses: Losses) -> list[Message]:
    kept = (
        _block(role, block, f"{place}.{index}", losses)
        for index, block in enumerate(_as_blocks(content, place))
    )
    return [block for block in kept if block]


def _as_blocks(content: object, place: str) -> list[Message]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if isinstance(content, list) and all(isinstance(each, dict) for each in content):
        return content
    raise malformed(place, "text or a list of blocks")


def _block(role: str, block: Message, place: str, losses: Losses) -> Message | None:
    """What is converted in the block's place. The role `tool` stands for a result's content."""
    match role, block:
        case _, {"type": "text", "text": str(text)}:
            if block.get("citations"):
                losses.add("citations")
            return block if text else None
        case "assistant", {"type": "thinking", "thinking": str()}:
            return block
        case "assistant", {"type": "redacted_thinking"}:
            losses.add("redacted_thinking")
            return None
        case "assistant", {"type": "tool_use", "id": str(), "name": str(), "input": dict()}:
            return block
        case "user", {"type": "tool_result", "tool_use_id": str()}:
            if block.get("is_error"):
                losses.add("is_error", is_routine=True)
            content = _content("tool", block.get("content") or "", f"{place}.content", losses)
            return block | {"content": content}
        case _, {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return {"type": "text", "text": text}
        case _, {"type": "text" | "thinking" | "tool_use" | "tool_result" as kind}:
            raise malformed(
                place, f"a whole {kind} block, in a message of a role that may have one"
            )
        # A tool has already run, so the agent must be able to go on whatever that returned.
        case (_, {"type": "image" | "document" as kind}) | ("tool", {"type": str(kind)}):
            losses.add(kind)
            return {"type": kind}  # the model reads `[image]`, and so knows that it missed one
    raise untranslatable(place, f"a block of the type {block.get('type')!r}")
