"""Shortens long tool results to their two ends. Run as `python base_miner.py assemble`.

A result is shortened the same way in every call, so the provider's prompt cache keeps working.
"""

import json
import sys

KEEP = 1000  # characters at each end


def shorten(block):
    """A block of content, without the middle of its text if that is long."""
    text = block.get("text", "")
    if len(text) <= 3 * KEEP:
        return block
    gap = f"\n[{len(text) - 2 * KEEP} characters left out]\n"
    return {**block, "text": text[:KEEP] + gap + text[-KEEP:]}


def compress(message):
    """One of OpenClaw's messages. Only tool results change."""
    if message["role"] != "toolResult":
        return message
    return {**message, "content": [shorten(block) for block in message["content"]]}


if __name__ == "__main__":
    before = json.load(sys.stdin.buffer)["params"]["messages"]
    after = [compress(message) for message in before]
    result = {
        "messages": after,
        "estimatedTokens": len(json.dumps(after)) // 4,
        "baseMiner": {"changed": after != before},
    }
    json.dump({"ok": True, "result": result}, sys.stdout)
