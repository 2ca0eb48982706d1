"""Omits tool output older than the last 10 turns.

This is the observation masking of "The Complexity Trap" (arXiv 2508.21433). From the eleventh
turn on it changes an old message on every call, so the last ten turns are never read from the
provider's prompt cache.
"""

import functools
import re
from typing import Any

Message = dict[str, Any]

KEEP_TURNS = 10
# Agents without tool calls get their output back as a user message that starts like this.
OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:)", re.IGNORECASE)
LINE_NUMBER = re.compile(r"^ *(\d{1,7})(?:[\t:.|→ ]|-(?!\d))", re.MULTILINE)
# Claude Code adds notes of its own to tool results. They are instructions, so they stay.
REMINDER = re.compile(r"(?ms)(\n{0,2}^<system-reminder>.*?(?:</system-reminder>\n?|\Z))")


def compress_messages(messages: list[Message]) -> list[Message]:
    turns = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
    if len(turns) > KEEP_TURNS:
        for message in messages[: turns[-KEEP_TURNS]]:
            for holder, key in slots(message):
                holder[key] = mask(holder[key])
    return messages


@functools.cache  # each call brings all the old results again
def mask(text: str) -> str:
    pieces = REMINDER.split(text)  # output and reminders, in turn
    pieces[::2] = map(marker_for, pieces[::2])
    return "".join(pieces)


def marker_for(output: str) -> str:
    numbers = LINE_NUMBER.findall(output)
    if len(numbers) > 2:
        marker = f"[[Omitted]] source line {numbers[0]} ~ source line {numbers[-1]} Omitted "
    else:
        marker = "[[Omitted]]"
    return marker + "[[/Omitted]]" if len(output) > len(marker) + 40 else output


def slots(message: Message) -> list[tuple[Message, str]]:
    """Each object and key that holds tool output as text, in Chat or Anthropic form."""
    role, content = message.get("role"), message.get("content")
    own = text_slots(message)
    if role == "tool":
        return own
    blocks = content if isinstance(content, list) else []
    found = [slot for b in blocks if b.get("type") == "tool_result" for slot in text_slots(b)]
    if found or role != "user":
        return found
    return [(holder, key) for holder, key in own[:1] if OUTPUT.match(holder[key])]


def text_slots(holder: Message) -> list[tuple[Message, str]]:
    content = holder.get("content")
    if isinstance(content, str):
        return [(holder, "content")]
    return [(part, "text") for part in content or [] if isinstance(part.get("text"), str)]
