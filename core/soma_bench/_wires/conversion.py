"""One message to the Chat Completions form, and back to Anthropic's blocks.

This is the only converter. It takes a message at a time and keeps no state, so a caller always
knows which of its own messages each result stands for.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from soma_bench._model.work import Message
from soma_bench._wires.parts import blocks
from soma_bench._wires.text import text_of
from soma_bench.files import loads


def to_chat(item: object, *, escaped: bool = False) -> list[Message]:
    """The Chat messages, with text as content, for one item of any API's history.

    A part without text shows as its type, as in `[image]`, and signatures are left out. With
    `escaped`, arguments that came as an object are written in ASCII.
    """
    if not isinstance(item, dict):
        return [{"role": "user", "content": text_of(item)}]
    kind = str(item.get("type"))
    if kind.endswith("_call_output"):
        return [_result(item.get("call_id"), item.get("output"))]
    if kind.endswith("_call"):
        call = _call(item.get("call_id"), item, escaped)
        return [{"role": "assistant", "content": "", "tool_calls": [call]}]
    if kind == "reasoning":
        summary = text_of(item.get("summary"))
        return [{"role": "assistant", "content": "", "reasoning_content": summary}]
    if item.get("role") == "tool":
        return [_result(item.get("tool_call_id"), item.get("content"))]
    content = item.get("content")
    if content is None or isinstance(content, str):
        return [_said(item, content or "", [], [], escaped)]
    return list(_from_blocks(item, escaped))


def to_blocks(message: Message) -> list[Message]:
    """Anthropic's blocks for an assistant's message in that form: thinking, text, tool calls.

    The thinking has no signature. A call whose arguments are no JSON object has None as `input`.
    """
    content: list[Message] = []
    if reasoning := message.get("reasoning_content"):
        content.append({"type": "thinking", "thinking": reasoning})
    if text := message.get("content"):
        content.append({"type": "text", "text": text})
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], _object(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return content


def _from_blocks(item: Message, escaped: bool) -> Iterator[Message]:
    """A message for each tool result in it, and one for all the rest."""
    content = item["content"]
    if not isinstance(content, list):
        content = [content]
    said = []
    results = []
    thoughts = []
    calls = []
    for block in content:
        match block:
            case {"type": "tool_result"}:
                results.append(_result(block.get("tool_use_id"), block.get("content")))
            case {"type": "tool_use"}:
                calls.append(_call(block.get("id"), block, escaped))
            case {"type": "thinking" | "redacted_thinking"}:
                thoughts.append(block.get("thinking"))
            case _:
                said.append(block)
    yield from results
    if said or not results:
        yield _said(item, text_of(said), calls, thoughts, escaped)


def _said(
    item: Message, text: str, calls: list[Message], thoughts: list[Any], escaped: bool
) -> Message:
    """The `calls` and `thoughts` of its blocks follow those in its own fields."""
    message: Message = {"role": str(item.get("role", "user")), "content": text}
    calls = [_chat_call(call, escaped) for call in blocks(item, field="tool_calls")] + calls
    if calls:
        message["tool_calls"] = calls
    if own := item.get("reasoning_content") or item.get("reasoning"):
        thoughts = [own, *thoughts]
    if thoughts and (reasoning := text_of(thoughts)):
        message["reasoning_content"] = reasoning
    return message


def _chat_call(call: Message, escaped: bool) -> Message:
    tool = call.get("function") or call.get("custom")
    if not isinstance(tool, dict):
        tool = {}
    return _call(call.get("id"), tool, escaped)


def _call(call_id: object, tool: Message, escaped: bool) -> Message:
    arguments = tool.get("arguments", tool.get("input"))
    if not isinstance(arguments, str):
        # Recordings hold this text, with the standard library's spacing.
        arguments = json.dumps(arguments or {}, ensure_ascii=escaped)
    function = {"name": text_of(tool.get("name")), "arguments": arguments}
    return {"id": text_of(call_id), "type": "function", "function": function}


def _result(call_id: object, content: object) -> Message:
    return {"role": "tool", "tool_call_id": text_of(call_id), "content": text_of(content)}


def _object(arguments: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        # Some servers send nothing for a tool without parameters.
        if isinstance(value := loads(arguments.strip() or "{}"), dict):
            return value
    return None
