"""A Chat Completions reply as a Messages reply."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import Message, Usage
from soma_bench.messages import blocks, call_ids, text_of, to_blocks, to_chat
from soma_bench_translation._losses import Losses

_NO_SIGNATURE = "unsigned:openai-translation"


def messages_reply(
    reply: Mapping[str, Any],
    request: Mapping[str, Any],
    usage: Usage,
    spare_ids: Iterator[str],
    losses: Losses,
) -> Message:
    """The whole body, for the agent that sent `request`."""
    choice = next(iter(blocks(dict(reply), field="choices")), {})
    message = choice.get("message")
    content = _content(message if isinstance(message, dict) else {}, losses)
    calls = [block for block in content if block["type"] == "tool_use"]
    _give_own_ids(calls, request, spare_ids)
    return {
        # Never the provider's, which may repeat: Claude Code merges replies that share an id.
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model") or reply.get("model"),
        "content": content or [{"type": "text", "text": ""}],
        "stop_reason": "tool_use" if calls else _stop_reason(choice),
        "stop_sequence": None,
        # The API has no way to say that a count is unknown. The row has.
        "usage": {
            "input_tokens": usage.input_tokens or 0,
            "cache_read_input_tokens": usage.cache_read_tokens or 0,
            "cache_creation_input_tokens": usage.cache_creation_tokens or 0,
            "output_tokens": usage.output_tokens or 0,
        },
    }


def _content(message: Message, losses: Losses) -> list[Message]:
    details = blocks(message, field="reasoning_details")
    in_details = "".join(text_of(each.get("text") or each.get("summary")) for each in details)
    whole = message | {
        "role": "assistant",
        "content": message.get("content") or message.get("refusal"),
        "reasoning": message.get("reasoning") or in_details,
    }
    content = to_blocks(to_chat(whole)[-1])
    signature = next((each["signature"] for each in details if each.get("signature")), None)
    if content and content[0]["type"] == "thinking":
        content[0]["signature"] = signature or _NO_SIGNATURE
    for block in content:
        if block["type"] == "tool_use" and block["input"] is None:
            losses.add("unreadable tool arguments")
            block["input"] = {}
    # Only the text of reasoning goes back to the model. Gemini puts signatures in tool calls.
    signs_calls = any(each.get("extra_content") for each in blocks(message, field="tool_calls"))
    if signature or signs_calls or any(each.get("data") for each in details):
        losses.add("signed or encrypted reasoning")
    for name in ("images", "audio"):
        if message.get(name):
            losses.add(f"the reply's {name}")
    return content


def _give_own_ids(
    calls: list[Message], request: Mapping[str, Any], spare_ids: Iterator[str]
) -> None:
    """Some servers give no id, or count from 0 in each reply, and the results would be lost.

    Claude Code also loses the result of `ID_1` if an earlier call had `ID`.
    """
    taken = {"", *(call_id for message in request["messages"] for call_id in call_ids(message))}
    for call in calls:
        stem, _, _ = call["id"].rpartition("_")
        if call["id"] in taken or (stem and stem in taken):
            call["id"] = next(each for each in spare_ids if each not in taken)
        taken.add(call["id"])


def _stop_reason(choice: Message) -> str:
    return "max_tokens" if choice.get("finish_reason") == "length" else "end_turn"
