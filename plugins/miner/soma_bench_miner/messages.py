"""Reading Chat Completions and Anthropic messages, however malformed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from soma_bench.messages import blocks

Message = dict[str, Any]

MEDIA = ("image", "image_url", "input_image", "input_audio", "document", "file")
_TEXT_FIELDS = (
    *("reasoning_content", "reasoning_details", "reasoning", "thinking", "summary"),
    *("content", "text", "refusal", "output"),
    *("tool_calls", "function_call", "function", "custom", "name", "arguments", "input"),
)


def thinking(message: Message) -> list[Message]:
    """The blocks of reasoning that the provider has signed."""
    signed = [each for each in blocks(message, field="reasoning_details") if each.get("signature")]
    return signed + blocks(message, "thinking") + blocks(message, "redacted_thinking")


def texts(value: object) -> Iterator[str]:
    """The text that a model reads in a message: no ids, media or fields of the agent's own."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from texts(each)
    elif isinstance(value, dict) and value.get("type") not in MEDIA:
        for key in filter(value.__contains__, _TEXT_FIELDS):
            if key in ("input", "arguments") and isinstance(value[key], dict):
                yield json.dumps(value[key], ensure_ascii=False)
            elif key != "reasoning" or not value.get("reasoning_details"):  # they say the same
                yield from texts(value[key])


def text_of(value: object) -> str:
    return "\n".join(texts(value))


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """How many leading items are exactly equal."""
    for index, (one, other) in enumerate(zip(a, b, strict=False)):
        if one is not other and one != other:
            return index
    return min(len(a), len(b))
