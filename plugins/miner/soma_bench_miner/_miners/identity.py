"""Changes nothing. Run against the baseline, it shows how much two equal arms differ by chance."""

from typing import Any


def compress_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return messages
