"""The demo's miner: it drops the lines of passing tests from tool output.

It treats a message the same way on every call, so the provider's prompt cache stays valid.
"""

import re
from typing import Any

PASSING = re.compile(r"^.* \.\.\. ok\n", re.MULTILINE)


def compress_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Called before each model call, with the messages that the agent is about to send."""
    for message in messages:
        if message["role"] == "tool" and isinstance(message["content"], str):
            message["content"] = PASSING.sub("", message["content"])
    return messages
