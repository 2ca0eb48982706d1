"""One reply in each provider's form, whole and as stream events."""

from __future__ import annotations

import base64
import json
from typing import Any

from attrs import frozen

from soma_bench._model.usage import Usage
from soma_bench._model.work import Wire
from soma_bench.testing._script import CustomToolCall, Say, ToolCall

Json = dict[str, Any]


@frozen
class Reply:
    """What the scripted model answers, before it is put in the form of an API."""

    action: Say | ToolCall | CustomToolCall
    call_id: str
    model: str
    usage: Usage | None
    host: str | None = None
    capped: bool = False
    """The request's limit on output ended it."""
    number: int = 0
    """Makes its id unlike any other reply's, since an agent may merge those that share one."""
    thinking: str = ""

    @property
    def seal(self) -> str:
        """In place of the signature of its reasoning, or of the encrypted form of that."""
        return base64.b64encode(f"{self.number}:{self.thinking}".encode()).decode()

    @property
    def served_by(self) -> Json:
        """The field in which a router names its host."""
        return {"provider": self.host} if self.host else {}

    @property
    def text(self) -> str:
        """The answer, or the tool's arguments."""
        if isinstance(self.action, Say):
            return self.action.text
        if isinstance(self.action, CustomToolCall):
            return self.action.input
        return json.dumps(dict(self.action.arguments))

    @property
    def halves(self) -> tuple[str, str]:
        """The text as two pieces of a stream."""
        return self.text[: len(self.text) // 2], self.text[len(self.text) // 2 :]


def render(wire: Wire, reply: Reply) -> tuple[Json, list[Json]]:
    """The whole body, and the events that stream it."""
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[wire](reply)


def _openai_usage(usage: Usage, prompt: str, output: str) -> Json:
    cache = {
        "cached_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_creation_tokens,
    }
    return {
        f"{prompt}_tokens": usage.prompt_tokens,
        f"{prompt}_tokens_details": cache,
        f"{output}_tokens": usage.output_tokens,
        f"{output}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total_tokens,
    } | _cost(usage)


def _cost(usage: Usage) -> Json:
    return {} if usage.cost is None else {"cost": usage.cost}


def _chat(reply: Reply) -> tuple[Json, list[Json]]:
    message: Json
    if isinstance(reply.action, Say):
        finish = "length" if reply.capped else "stop"
        message = {"content": reply.text}
        deltas: list[Json] = [{"content": half} for half in reply.halves]
    else:
        kind, field = "function", "arguments"
        if isinstance(reply.action, CustomToolCall):
            kind, field = "custom", "input"
        finish, call = "tool_calls", {"id": reply.call_id, "type": kind}
        tool = {"name": reply.action.name, field: reply.text}
        message = {"content": None, "tool_calls": [call | {kind: tool}]}
        first = call | {"index": 0, kind: tool | {field: reply.halves[0]}}
        second = {"index": 0, kind: {field: reply.halves[1]}}
        deltas = [{"tool_calls": [first]}, {"tool_calls": [second]}]
    if reply.thinking:
        message["reasoning_content"] = deltas[0]["reasoning_content"] = reply.thinking
    head: Json = {"id": f"chatcmpl-scripted-{reply.number}", "created": 0}
    head |= {"model": reply.model} | reply.served_by
    usage = {"usage": _openai_usage(reply.usage, "prompt", "completion")} if reply.usage else {}
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in [
            ({"role": "assistant"} | deltas[0], None),
            (deltas[1], None),
            ({}, finish),
        ]
    ]
    if usage:
        events.append(chunk | {"choices": []} | usage)
    return head | {"object": "chat.completion", "choices": [choice]} | usage, events


def _responses(reply: Reply) -> tuple[Json, list[Json]]:
    item: Json = {"id": f"item_{reply.call_id}", "status": "completed"}
    empty: Json
    reasoning, reasoning_events = _encrypted_reasoning(reply)
    index = len(reasoning)
    place: Json = {"item_id": item["id"], "output_index": index}
    if isinstance(reply.action, Say):
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        empty = item | {"content": []}
        place["content_index"] = 0
        middle = [place | {"type": "response.content_part.added", "part": part | {"text": ""}}]
        delta = place | {"type": "response.output_text.delta", "logprobs": []}
    else:
        kind, field = "function_call", "arguments"
        if isinstance(reply.action, CustomToolCall):
            kind, field = "custom_tool_call", "input"
        item |= {"type": kind, "call_id": reply.call_id, "name": reply.action.name}
        if reply.action.namespace:
            item["namespace"] = reply.action.namespace
        empty, item = item | {field: ""}, item | {field: reply.text}
        middle, delta = [], place | {"type": f"response.{kind}_{field}.delta"}
    head: Json = {"id": f"resp_scripted_{reply.number}", "object": "response", "created_at": 0}
    head |= {"model": reply.model, "status": "in_progress", "output": []} | reply.served_by
    usage = _openai_usage(reply.usage, "input", "output") if reply.usage else None
    status = "incomplete" if reply.capped else "completed"
    whole = head | {"status": status, "output": [*reasoning, item], "usage": usage}
    events: list[Json] = [
        {"type": "response.created", "response": head},
        *reasoning_events,
        {"type": "response.output_item.added", "output_index": index, "item": empty},
        *middle,
        *(delta | {"delta": half} for half in reply.halves),
        {"type": "response.output_item.done", "output_index": index, "item": item},
        {"type": f"response.{status}", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _encrypted_reasoning(reply: Reply) -> tuple[list[Json], list[Json]]:
    """The items that come before the action's own, and their events."""
    if not reply.thinking:
        return [], []
    empty: Json = {"id": f"rs_{reply.call_id}", "type": "reasoning", "summary": []}
    summary = [{"type": "summary_text", "text": reply.thinking}]
    item = empty | {"summary": summary, "encrypted_content": reply.seal}
    return [item], [
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]


def _signed_thinking(reply: Reply) -> tuple[list[Json], list[Json]]:
    """The blocks that come before the action's own, and their events."""
    if not reply.thinking:
        return [], []
    empty = {"type": "thinking", "thinking": "", "signature": ""}
    deltas = [
        {"type": "thinking_delta", "thinking": reply.thinking},
        {"type": "signature_delta", "signature": reply.seal},
    ]
    block = empty | {"thinking": reply.thinking, "signature": reply.seal}
    return [block], [
        {"type": "content_block_start", "index": 0, "content_block": empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
    ]


def _anthropic(reply: Reply) -> tuple[Json, list[Json]]:
    empty: Json
    block: Json
    if isinstance(reply.action, Say):
        stop = "max_tokens" if reply.capped else "end_turn"
        block = {"type": "text", "text": reply.text}
        empty = block | {"text": ""}
        deltas = [{"type": "text_delta", "text": half} for half in reply.halves]
    else:
        stop, empty = "tool_use", {"type": "tool_use", "id": reply.call_id, "input": {}}
        empty["name"] = reply.action.name
        block = empty | {"input": json.loads(reply.text)}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in reply.halves]
    first: Json = {}
    last: Json = {}
    if usage := reply.usage:
        first = {
            "input_tokens": usage.input_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_creation_tokens,
            "output_tokens": 1,
        }
        last = {"output_tokens": usage.output_tokens} | _cost(usage)
    head: Json = {"id": f"msg_scripted_{reply.number}", "type": "message", "role": "assistant"}
    head |= {
        "model": reply.model,
        "content": [],
        "stop_reason": None,
        "usage": first,
    } | reply.served_by
    thinking, thinking_events = _signed_thinking(reply)
    index = len(thinking)
    events: list[Json] = [
        {"type": "message_start", "message": head},
        *thinking_events,
        {"type": "content_block_start", "index": index, "content_block": empty},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last},
        {"type": "message_stop"},
    ]
    whole = head | {"content": [*thinking, block], "stop_reason": stop, "usage": first | last}
    return whole, events
