"""One view of the conversations of three provider APIs. Any JSON is tolerated: agents send it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench._model.work import Message, Wire
from soma_bench._wires import APIS


def history_field(wire: Wire) -> str:
    return APIS[wire].history_field


def messages_of(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history in the wire's own form."""
    history = body.get(history_field(wire))
    if isinstance(history, str):
        return [{"role": "user", "content": history}]
    return history if isinstance(history, list) else []


def as_chat(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history as Chat Completions messages whose content is text, system first.

    For reading, not for sending: images and signatures are left out.
    """
    system = text_of(body.get("system") or body.get("instructions"))
    chat: list[Message] = [{"role": "system", "content": system}] if system else []
    for item in messages_of(wire, body):
        for message in _to_chat(item):
            joins = wire == "responses" and message["role"] == "assistant"
            if joins and chat and chat[-1]["role"] == "assistant":
                chat[-1] = _joined(chat[-1], message)
            else:
                chat.append(message)
    return chat


def text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return str(content["text"]) if "text" in content else f"[{content.get('type', 'part')}]"
    return "" if content is None else str(content)


def _to_chat(item: object) -> Iterator[Message]:
    if not isinstance(item, dict):
        yield {"role": "user", "content": text_of(item)}
        return
    kind = str(item.get("type"))
    if kind.endswith("_call_output"):
        yield _result(item.get("call_id"), item.get("output"))
    elif kind.endswith("_call"):
        call = _call(
            item.get("call_id"), item.get("name"), item.get("arguments", item.get("input"))
        )
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
    elif kind == "reasoning":
        yield {
            "role": "assistant",
            "content": "",
            "reasoning_content": text_of(item.get("summary")),
        }
    elif item.get("role") == "tool":
        yield _result(item.get("tool_call_id"), item.get("content"))
    else:
        yield from _from_blocks(item)


def _from_blocks(item: Message) -> Iterator[Message]:
    content = item.get("content")
    said, results = [], []
    thoughts = [item.get("reasoning_content") or item.get("reasoning")]
    listed = item.get("tool_calls")
    calls = (
        [_chat_call(c) for c in listed if isinstance(c, dict)] if isinstance(listed, list) else []
    )
    blocks: list[Any] = content if isinstance(content, list) else [content]
    for block in blocks:
        match block:
            case {"type": "tool_result"}:
                results.append(_result(block.get("tool_use_id"), block.get("content")))
            case {"type": "tool_use"}:
                calls.append(_call(block.get("id"), block.get("name"), block.get("input")))
            case {"type": "thinking" | "redacted_thinking"}:
                thoughts.append(block.get("thinking"))
            case _:
                said.append(block)
    yield from results
    if said or not results:
        message: Message = {"role": str(item.get("role", "user")), "content": text_of(said)}
        if calls:
            message["tool_calls"] = calls
        if reasoning := text_of(thoughts):
            message["reasoning_content"] = reasoning
        yield message


def _chat_call(call: Message) -> Message:
    inner = call.get("function") or call.get("custom")
    inner = inner if isinstance(inner, dict) else {}
    return _call(call.get("id"), inner.get("name"), inner.get("arguments", inner.get("input")))


def _call(call_id: object, name: object, arguments: object) -> Message:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    function = {"name": text_of(name), "arguments": text}
    return {"id": text_of(call_id), "type": "function", "function": function}


def _result(call_id: object, content: object) -> Message:
    return {"role": "tool", "tool_call_id": text_of(call_id), "content": text_of(content)}


def _joined(first: Message, second: Message) -> Message:
    joined = first | second
    return joined | {k: first[k] + second[k] for k in first.keys() & second.keys() - {"role"}}
