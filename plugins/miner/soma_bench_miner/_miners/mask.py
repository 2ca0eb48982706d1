"""Omits tool output older than the last 10 turns.

This is the observation masking of "The Complexity Trap" (arXiv 2508.21433). From the eleventh
turn on it changes an old message on every call, so the last ten turns are never read from the
provider's prompt cache.
"""

import re
from typing import Any

Message = dict[str, Any]

KEEP_TURNS = 10
# Agents without tool calls get their output back as a user message that starts like this.
OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:)", re.IGNORECASE)
LINE_NUMBER = re.compile(r"^ *(\d{1,7})(?:\t|[:.|] ?| )", re.MULTILINE)


def compress_messages(messages: list[Message]) -> list[Message]:
    turns = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
    if len(turns) > KEEP_TURNS:
        for message in messages[: turns[-KEEP_TURNS]]:
            for output in outputs(message):
                mask(output)
    return messages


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
