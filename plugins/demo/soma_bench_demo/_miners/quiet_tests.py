"""The demo's miner: it drops the lines of passing tests from tool output.

It treats a message the same way on every call, so the provider's prompt cache stays valid.
"""

import re
from typing import Any

PASSING = re.compile(r"^.* \.\.\. ok\n", re.MULTILINE)


def compress_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Called before each model call, with the messages that the agent is about to send."""
    for message in messages:
        for result in tool_results(message):
            if isinstance(result.get("content"), str):
                result["content"] = PASSING.sub("", result["content"])
    return messages


def tool_results(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A result is a `tool` message in Chat Completions, and a block in Anthropic's API."""
    if message["role"] == "tool":
        return [message]
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return [block for block in blocks if block.get("type") == "tool_result"]
