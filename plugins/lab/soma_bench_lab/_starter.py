"""A SOMA miner: it rewrites the conversation before each model call.

    soma-bench miner check FILE                  the contract and the competition's rules
    soma-bench miner replay FILE --from RUN_DIR  what it would save, after cache effects

This one keeps the start and end of long tool output. What it does to a message depends on that
message alone, so old messages never change and the provider's prompt cache keeps working.
"""

import functools
import re
from typing import Any

# Try other values by adding `--set HEAD_LINES=10,30,100` to the replay.
HEAD_LINES = 30  # so many lines stay at the start
TAIL_LINES = 20  # and so many at the end
MIN_CUT_LINES = 5  # fewer are not worth a marker

LINE_NUMBER = re.compile(r" *(\d+)(?:[\t:.→]|\\t|-(?!\d))")
# Agents without tool calls get their output back as a user message that starts or ends so.
OUTPUT = re.compile(r"(?is)\s*(<returncode>|<output>|observation:)|.*\nbash-\$\s*\Z")
# Claude Code adds notes of its own to tool results. They are instructions, so they stay.
REMINDER = re.compile(r"(?ms)(\n{0,2}^<system-reminder>.*?(?:</system-reminder>\n?|\Z))")
# Codex may show a command's result as one line of JSON, in which each line break is escaped.
IN_JSON = re.compile(r'(?m)^\{"chunk_id":.*')


def compress_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """System messages and the task are not in `messages`; they are put back afterwards."""
    for message in messages:
        for result in results_in(message):
            if isinstance(result.get("content"), str):
                result["content"] = shorten(result["content"])
            for part in parts(result, "text"):
                part["text"] = shorten(part["text"])
    return messages


def results_in(message: dict[str, Any]) -> list[dict[str, Any]]:
    """The objects whose content is tool output, as a text or as a list of parts."""
    if message.get("role") == "tool":  # OpenClaw, Copilot and Codex
        return [message]
    if results := parts(message, "tool_result"):  # Claude Code, as on the SOMA network
        return results
    texts = [part["text"] for part in parts(message, "text")] or [str(message.get("content"))]
    return [message] if message.get("role") == "user" and OUTPUT.match(texts[0]) else []


def parts(holder: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    """The parts of its content that are of this type."""
    content = holder.get("content")
    return [part for part in content if part.get("type") == kind] if type(content) is list else []


@functools.cache  # each call brings all the old results again
def shorten(text: str) -> str:
    """The text with its output shortened, and its reminders as they are."""
    text = IN_JSON.sub(lambda line: keep_ends(line[0], newline="\\n"), text)
    pieces = REMINDER.split(text)  # output and reminders, in turn
    pieces[::2] = map(keep_ends, pieces[::2])
    return "".join(pieces)


def keep_ends(text: str, newline: str = "\n") -> str:
    """The text without its middle, if that is long enough to be worth a marker."""
    lines = text.split(newline)
    tail = max(len(lines) - TAIL_LINES, 0)
    middle = lines[HEAD_LINES:tail]
    if not middle or len(middle) < MIN_CUT_LINES:
        return text
    # Only a few markers are permitted, and omitted code must cite its lines.
    numbers = [match[1] for match in map(LINE_NUMBER.match, middle) if match]
    cited = ""
    if numbers:
        cited = f" source line {numbers[0]} ~ source line {numbers[-1]} Omitted "
    return newline.join([*lines[:HEAD_LINES], f"[[Omitted]]{cited}[[/Omitted]]", *lines[tail:]])
