"""A request's history in its API's own form, and in one form for all three APIs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench._model.work import Message, Wire
from soma_bench._wires import APIS
from soma_bench.messages._parts import blocks
from soma_bench.messages._text import text_of


def route_of(wire: Wire) -> str:
    """An API's path without its version, such as `/chat/completions`."""
    return APIS[wire].path


def is_shown_to_miners(wire: Wire) -> bool:
    """Whether a run passes this API's calls through its miner."""
    return APIS[wire].shown_to_miners


def messages_of(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history in its API's own form."""
    history = body.get(APIS[wire].history_field)
    if isinstance(history, str):
        return [{"role": "user", "content": history}]
    if isinstance(history, list):
        return history
    return []


def as_chat(wire: Wire, body: Mapping[str, Any]) -> list[Message]:
    """A request's history as Chat Completions messages whose content is text, system first.

    For reading, not for sending: images and signatures are left out.
    """
    api = APIS[wire]
    chat: list[Message] = []
    if api.system_field and (system := text_of(body.get(api.system_field))):
        chat.append({"role": "system", "content": system})
    for item in messages_of(wire, body):
        for message in _to_chat(item):
            if api.splits_replies and chat and chat[-1]["role"] == message["role"] == "assistant":
                chat[-1] = _joined(chat[-1], message)
            else:
                chat.append(message)
    return chat


def _to_chat(item: object) -> Iterator[Message]:
    if not isinstance(item, dict):
        yield {"role": "user", "content": text_of(item)}
        return
    kind = str(item.get("type"))
    if kind.endswith("_call_output"):
        yield _result(item.get("call_id"), item.get("output"))
    elif kind.endswith("_call"):
        call = _call(item.get("call_id"), item)
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
    elif kind == "reasoning":
        summary = text_of(item.get("summary"))
        yield {"role": "assistant", "content": "", "reasoning_content": summary}
    elif item.get("role") == "tool":
        yield _result(item.get("tool_call_id"), item.get("content"))
    else:
        yield from _from_blocks(item)


def _from_blocks(item: Message) -> Iterator[Message]:
    """A message for each tool result in it, and one for all the rest."""
    content: Any = item.get("content")
    if not isinstance(content, list):
        content = [content]
    said = []
    results = []
    thoughts = [item.get("reasoning_content") or item.get("reasoning")]
    calls = [_chat_call(call) for call in blocks(item, field="tool_calls")]
    for block in content:
        match block:
            case {"type": "tool_result"}:
                results.append(_result(block.get("tool_use_id"), block.get("content")))
            case {"type": "tool_use"}:
                calls.append(_call(block.get("id"), block))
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
    tool = call.get("function") or call.get("custom")
    if not isinstance(tool, dict):
        tool = {}
    return _call(call.get("id"), tool)


def _call(call_id: object, tool: Message) -> Message:
    arguments = tool.get("arguments", tool.get("input"))
    if not isinstance(arguments, str):
        # Recordings hold this text, with the standard library's spacing.
        arguments = json.dumps(arguments or {})
    function = {"name": text_of(tool.get("name")), "arguments": arguments}
    return {"id": text_of(call_id), "type": "function", "function": function}


def _result(call_id: object, content: object) -> Message:
    return {"role": "tool", "tool_call_id": text_of(call_id), "content": text_of(content)}


def _joined(first: Message, second: Message) -> Message:
    joined = first | second
    for key in first.keys() & second.keys():
        if key != "role":
            joined[key] = first[key] + second[key]
    return joined
