"""Omits old tool output in rare, large steps.

Changing an old message makes the provider charge full price once for everything after it. So
output older than the last 10 turns stays until carrying it, at the cached price, has cost as
much as that one charge would; then all of it goes at once. The steps are worked out from the
messages alone, so every call agrees with the ones before it.
"""

import re
from typing import Any

Message = dict[str, Any]

KEEP_TURNS = 10
CACHED_PRICE = 0.1  # of the price of fresh input
# Agents without tool calls get their output back as a user message that starts like this.
OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:)", re.IGNORECASE)
LINE_NUMBER = re.compile(r"^ *(\d{1,7})(?:\t|[:.|] ?| )", re.MULTILINE)


def compress_messages(messages: list[Message]) -> list[Message]:
    for message in messages[: boundary(messages)]:
        for output in outputs(message):
            mask(output)
    return messages


def boundary(messages: list[Message]) -> int:
    """The index before which all output is omitted."""
    turns = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
    total, output = [0], [0]  # characters before each index
    for message in messages:
        size = sum(len(text_of(each)) for each in outputs(message))
        total.append(total[-1] + (size or said(message)))
        output.append(output[-1] + size)
    edge, wasted = 0, 0.0
    for turn in range(KEEP_TURNS, len(turns)):
        window = turns[turn - KEEP_TURNS + 1]
        stale = output[window] - output[edge]
        wasted += CACHED_PRICE * stale
        if wasted > (1 - CACHED_PRICE) * (total[turns[turn]] - total[edge] - stale):
            edge, wasted = window, 0.0
    return edge


def said(message: Message) -> int:
    """About how many characters a message has, wherever its cache marker sits."""
    content = message.get("content")
    blocks = content if isinstance(content, list) else []
    calls = [each.get("function") for each in message.get("tool_calls") or ()]
    calls += [block["input"] for block in blocks if "input" in block]
    return len(text_of(message)) + sum(len(str(call)) for call in calls)


def outputs(message: Message) -> list[Message]:
    """The objects whose `content` is tool output, in Chat or Anthropic form."""
    role, content = message.get("role"), message.get("content")
    if role == "tool" or (role == "user" and isinstance(content, str) and OUTPUT.match(content)):
        return [message]
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if block.get("type") == "tool_result"]


def mask(output: Message) -> None:
    text = text_of(output)
    numbers = LINE_NUMBER.findall(text)
    if len(numbers) > 2:
        marker = f"[[Omitted]] source line {numbers[0]} ~ source line {numbers[-1]} Omitted "
    else:
        marker = "[[Omitted]]"
    if len(text) > len(marker) + 40:
        output["content"] = marker + "[[/Omitted]]"


def text_of(output: Message) -> str:
    content = output.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)
