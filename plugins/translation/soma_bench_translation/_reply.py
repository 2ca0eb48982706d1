"""A Chat Completions reply as a Messages reply."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Mapping
from typing import Any

from soma_bench import Message, Usage
from soma_bench.messages import blocks, call_ids, text_of, to_blocks, to_chat
from soma_bench_translation._losses import Losses

_NO_SIGNATURE = "unsigned:openai-translation"


def messages_reply(
    reply: Mapping[str, Any], request: Mapping[str, Any], usage: Usage, losses: Losses
) -> Message:
    """The whole body, for the agent that sent `request`."""
    choice = next(iter(blocks(dict(reply), field="choices")), {})
    message = choice.get("message")
    content = _content(message if isinstance(message, dict) else {}, losses)
    calls = [block for block in content if block["type"] == "tool_use"]
    _make_usable(calls, request, losses)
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
    # Only the text of reasoning goes back to the model.
    if signature or any(each.get("data") for each in details):
        losses.add("signed or encrypted reasoning")
    for name in ("images", "audio"):
        if message.get(name):
            losses.add(f"the reply's {name}")
    return content


def _make_usable(calls: list[Message], request: Mapping[str, Any], losses: Losses) -> None:
    """Give each call an object as its input, and an id that the conversation has not had.

    Some servers give no id, or count from 0 in each reply. An agent could not pair the results.
    """
    taken = {call_id for message in request["messages"] for call_id in call_ids(message)}
    for call in calls:
        if call["input"] is None:
            losses.add("unreadable tool arguments")
            call["input"] = {}
        if not call["id"] or call["id"] in taken:
            numbered = (f"{call['id'] or 'call'}_{number}" for number in itertools.count(1))
            call["id"] = next(each for each in numbered if each not in taken)
        taken.add(call["id"])


def _stop_reason(choice: Message) -> str:
    return "max_tokens" if choice.get("finish_reason") == "length" else "end_turn"
