"""A SOMA miner: it rewrites the conversation before each model call.

    soma-bench miner check FILE                  the contract and the competition's rules
    soma-bench miner replay FILE --from RUN_DIR  what it would save, after cache effects

This one keeps the start and end of long tool output. What it does to a message depends on that
message alone, so old messages never change and the provider's prompt cache keeps working.
"""

import re
from typing import Any

HEAD_LINES = 60
TAIL_LINES = 30
LINE_NUMBER = re.compile(r" *(\d+)(?:[\t:.→]|-(?!\d))")
# Claude Code adds notes of its own to tool results. They are instructions, so they stay.
REMINDER = re.compile(r"(?ms)(\n{0,2}^<system-reminder>.*?(?:</system-reminder>\n?|\Z))")


def compress_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """System messages and the task are not in `messages`; they are put back afterwards."""
    for message in messages:
        if message.get("role") == "tool":  # Chat Completions
            shorten_content(message)
        elif isinstance(message.get("content"), list):  # Anthropic's form, as on the network
            for block in message["content"]:
                if block.get("type") == "tool_result":
                    shorten_content(block)
    return messages


def shorten_content(result: dict[str, Any]) -> None:
    """Shorten one tool result in place. Its content is a text or a list of parts."""
    content = result.get("content")
    if isinstance(content, str):
        result["content"] = shorten(content)
    elif isinstance(content, list):
        for part in content:
            if part.get("type") == "text":
                part["text"] = shorten(part["text"])


def shorten(text: str) -> str:
    """The text with its output shortened, and its reminders as they are."""
    pieces = REMINDER.split(text)  # output and reminders, in turn
    pieces[::2] = map(keep_ends, pieces[::2])
    return "".join(pieces)


def keep_ends(text: str) -> str:
    """The text without its middle, if that is long enough to be worth a marker."""
    lines = text.split("\n")
    middle = lines[HEAD_LINES:-TAIL_LINES]
    if len(middle) < 20:
        return text
    # Only a few markers are permitted, and omitted code must cite its lines.
    numbers = [match[1] for match in map(LINE_NUMBER.match, middle) if match]
    cited = ""
    if numbers:
        cited = f" source line {numbers[0]} ~ source line {numbers[-1]} Omitted "
    return "\n".join([*lines[:HEAD_LINES], f"[[Omitted]]{cited}[[/Omitted]]", *lines[-TAIL_LINES:]])
