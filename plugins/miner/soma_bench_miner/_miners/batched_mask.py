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
LINE_NUMBER = re.compile(r"^ *(\d{1,7})(?:[\t:.|→ ]|-(?!\d))", re.MULTILINE)
# Claude Code adds notes of its own to tool results. They are instructions, so they stay.
REMINDER = re.compile(r"(?ms)(\n{0,2}^<system-reminder>.*?(?:</system-reminder>\n?|\Z))")


def compress_messages(messages: list[Message]) -> list[Message]:
    for message in messages[: boundary(messages)]:
        for holder, key in slots(message):
            holder[key] = mask(holder[key])
    return messages


def boundary(messages: list[Message]) -> int:
    """The index before which all output is omitted."""
    turns = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
    total, output = [0], [0]  # characters before each index
    for message in messages:
        texts = [holder[key] for holder, key in slots(message)]
        total.append(total[-1] + (sum(map(len, texts)) or said(message)))
        output.append(output[-1] + sum(len(REMINDER.sub("", text)) for text in texts))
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
    texts = [holder[key] for holder, key in text_slots(message)]
    return sum(len(str(each)) for each in texts + calls)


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
