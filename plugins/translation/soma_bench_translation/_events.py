"""A whole Messages reply as the stream that would have built it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import Message
from soma_bench.files import dumps


def _encoded(event: Mapping[str, Any]) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), dumps(event))


PING = _encoded({"type": "ping"})


def stream(body: Mapping[str, Any]) -> bytes:
    """A reply's events. An error is an event as it is."""
    return b"".join(map(_encoded, [body] if body["type"] == "error" else _events(body)))


def _events(reply: Mapping[str, Any]) -> Iterator[Message]:
    usage = reply["usage"]
    unwritten = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield {"type": "message_start", "message": {**reply, **unwritten}}
    for index, block in enumerate(reply["content"]):
        empty, deltas = _parts(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _parts(block: Message) -> tuple[Message, list[Message]]:
    """The fields that a block begins without, and the deltas that fill them."""
    if block["type"] == "tool_use":
        arguments = dumps(block["input"]).decode()
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    names = ("thinking", "signature") if block["type"] == "thinking" else ("text",)
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in names]
    return dict.fromkeys(names, ""), deltas
