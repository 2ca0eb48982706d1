"""The calls of an ATIF trajectory."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from soma_bench_lab.conversations import Recorded, Request
from soma_bench_miner.messages import Message, text_of


def atif_requests(trajectory: dict[str, Any]) -> Iterator[Request]:
    """Raises `TypeError`, `AttributeError` or `KeyError` on what is not ATIF."""
    agent = trajectory["agent"]
    body = {"model": agent.get("model_name"), "tools": agent.get("tool_definitions")}
    history: list[Message] = []
    for step in trajectory["steps"]:
        compaction = (step.get("extra") or {}).get("context_management") or {}
        if compaction.get("boundary") == "replace":
            history = [each for each in history if each["role"] == "system"]
        if step["source"] != "agent":
            history.append({"role": step["source"], "content": _text(step["message"])})
        else:
            reply = _reply(step)
            if history and step.get("llm_call_count") != 0 and not step.get("is_copied_context"):
                messages = list(history)
                yield Request(
                    wire="chat",
                    messages=messages,
                    body=body,
                    reply=reply,
                    recorded=_recorded(step, messages),
                    as_sent=False,
                )
            history.append(reply)
        history += _results(step)


def _text(content: object) -> str:
    return text_of(content or "")


def _reply(step: dict[str, Any]) -> Message:
    reply: Message = {"role": "assistant", "content": _text(step["message"])}
    if step.get("reasoning_content"):
        reply["reasoning_content"] = step["reasoning_content"]
    for call in step.get("tool_calls") or ():
        function = {"name": call["function_name"], "arguments": json.dumps(call["arguments"])}
        entry = {"id": call["tool_call_id"], "type": "function", "function": function}
        reply.setdefault("tool_calls", []).append(entry)
    return reply


def _results(step: dict[str, Any]) -> Iterator[Message]:
    results = (step.get("observation") or {}).get("results") or []
    named = {result.get("source_call_id") for result in results}
    unnamed = [c["tool_call_id"] for c in step.get("tool_calls") or ()]
    unnamed = [each for each in unnamed if each not in named]
    for result in results:
        content = _text(result.get("content"))
        if call := result.get("source_call_id") or (unnamed and unnamed.pop(0)):
            yield {"role": "tool", "tool_call_id": call, "content": content}
        elif content:
            yield {"role": "user", "content": content}


def _recorded(step: dict[str, Any], messages: list[Message]) -> Recorded | None:
    metrics = step.get("metrics") or {}
    prompt, output, cached = (
        count if isinstance(count := metrics.get(f"{kind}_tokens"), int) and count >= 0 else None
        for kind in ("prompt", "completion", "cached")
    )
    if not prompt or (step.get("llm_call_count") or 1) != 1:
        return None
    return Recorded(messages=messages, prompt=prompt, output=output, cache_read=cached)
