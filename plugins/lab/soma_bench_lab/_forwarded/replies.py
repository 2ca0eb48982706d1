"""A recorded reply in each API's form, whole and as a stream."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from attrs import frozen

from soma_bench import Message, Wire
from soma_bench.messages import blocks, to_blocks, to_chat

Json = dict[str, Any]
Rendered = tuple[Json, list[Json]]
"""The whole body, and the events that stream it."""


@frozen
class Counts:
    """The tokens that a reply reports. Some proxies decide by them what they may still change."""

    prompt: int = 0
    read: int = 0
    written: int = 0
    output: int = 0

    def for_openai(self, prompt: str, output: str) -> Json:
        """Under the words that the API uses."""
        return {
            f"{prompt}_tokens": self.prompt,
            f"{prompt}_tokens_details": {"cached_tokens": self.read},
            f"{output}_tokens": self.output,
            "total_tokens": self.prompt + self.output,
        }


def rendered(wire: Wire, reply: Message, head: Json, counts: Counts, *, streamed: bool) -> bytes:
    """`head` has the reply's `id` and `model`. The reply may be in any API's form."""
    whole, events = _FORMS[wire](reply, head, counts)
    if not streamed:
        return json.dumps(whole).encode()
    return "".join(_lines(events)).encode()


def _lines(events: list[Json]) -> Iterator[str]:
    for event in events:
        if "type" in event:
            yield f"event: {event['type']}\n"
        yield f"data: {json.dumps(event)}\n\n"
    if "type" not in events[-1]:  # no event of a stream without types says that it is the last
        yield "data: [DONE]\n\n"


def _chat(reply: Message, head: Json, counts: Counts) -> Rendered:
    message = to_chat(reply)[-1]
    calls = message.get("tool_calls", [])
    delta = dict(message)
    if calls:
        message["content"] = message["content"] or None
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"usage": counts.for_openai("prompt", "completion")}
    whole = {"object": "chat.completion", "created": 0, "choices": [ending | {"message": message}]}
    chunk = head | {"object": "chat.completion.chunk", "created": 0}
    return head | whole | usage, [
        chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        chunk | {"choices": [ending | {"delta": {}}]},
        chunk | {"choices": []} | usage,
    ]


def _anthropic(reply: Message, head: Json, counts: Counts) -> Rendered:
    content = blocks(reply)  # its own blocks keep their signatures
    if not content or reply.get("tool_calls"):
        content = to_blocks(to_chat(reply)[-1])
    uses_tool = any(block.get("type") == "tool_use" for block in content)
    stop = {"stop_reason": "tool_use" if uses_tool else "end_turn", "stop_sequence": None}
    usage = {
        "input_tokens": counts.prompt - counts.read - counts.written,
        "cache_read_input_tokens": counts.read,
        "cache_creation_input_tokens": counts.written,
        "output_tokens": counts.output,
    }
    head = head | {"type": "message", "role": "assistant", "usage": usage}
    events = [{"type": "message_start", "message": head | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(content):
        opening, deltas = _in_pieces(block)
        place: Json = {"index": index}
        events.append(place | {"type": "content_block_start", "content_block": opening})
        events += [place | {"type": "content_block_delta", "delta": each} for each in deltas]
        events.append(place | {"type": "content_block_stop"})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | {"content": content} | stop, events


def _in_pieces(block: Json) -> tuple[Json, list[Json]]:
    match block:
        case {"type": "text", "text": text}:
            return block | {"text": ""}, [{"type": "text_delta", "text": text}]
        case {"type": "tool_use"}:
            arguments = json.dumps(block.get("input") or {})
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
        case {"type": "thinking", "thinking": thought}:
            return block | {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": thought},
                {"type": "signature_delta", "signature": block.get("signature", "")},
            ]
    return block, []


def _responses(reply: Message, head: Json, counts: Counts) -> Rendered:
    message = to_chat(reply)[-1]
    items: list[Json] = []
    if message["content"]:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [text]})
    for call in message.get("tool_calls", []):
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    head = head | {"object": "response", "created_at": 0}
    events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        item |= {"id": f"{head['id']}_{index}", "status": "completed"}
        for stage in ("added", "done"):
            place: Json = {"type": f"response.output_item.{stage}", "output_index": index}
            events.append(place | {"item": item})
    usage = counts.for_openai("input", "output")
    whole = head | {"status": "completed", "output": items, "usage": usage}
    return whole, [*events, {"type": "response.completed", "response": whole}]


_FORMS: dict[Wire, Callable[[Message, Json, Counts], Rendered]] = {
    "chat": _chat,
    "anthropic": _anthropic,
    "responses": _responses,
}
WIRES = tuple(_FORMS)
