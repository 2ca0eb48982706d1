"""The model calls that a trajectory in ATIF, Harbor's format, stands for."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import field, frozen

from soma_bench._errors import UsageError
from soma_bench._model.work import Message
from soma_bench.messages import prompt_text

Json = Mapping[str, Any]


@frozen(kw_only=True)
class TrajectoryCall:
    """One call, as the Chat Completions request that the steps before it add up to."""

    request: Json = field(repr=False)
    """The `messages`, and the `model` and `tools`, which may be None."""
    reply: Message = field(repr=False)
    prompt_tokens: int | None
    """Cached or not. Each count is None unless the trajectory gives it for this call alone."""
    cache_read_tokens: int | None
    output_tokens: int | None


def trajectory_calls(trajectory: Json) -> list[TrajectoryCall]:
    """The main agent's calls, without its sub-agents'. Raises `UsageError` if it is not ATIF."""
    try:
        return list(_calls(trajectory))
    except KeyError as error:
        raise UsageError(f"not a valid ATIF trajectory: {error} is missing") from None
    except (TypeError, AttributeError) as error:
        raise UsageError(f"not a valid ATIF trajectory: {error}") from None


def _calls(trajectory: Json) -> Iterator[TrajectoryCall]:
    agent = trajectory["agent"]
    body = {"model": agent.get("model_name"), "tools": agent.get("tool_definitions")}
    history: list[Message] = []
    for step in trajectory["steps"]:
        if _replaces_history(step):
            history = [each for each in history if each["role"] == "system"]
        if step["source"] == "agent":
            message = _reply(step)
            if history and step.get("llm_call_count") != 0 and not step.get("is_copied_context"):
                yield TrajectoryCall(
                    request=body | {"messages": list(history)},
                    reply=message,
                    prompt_tokens=_count(step, "prompt_tokens"),
                    cache_read_tokens=_count(step, "cached_tokens"),
                    output_tokens=_count(step, "completion_tokens"),
                )
        else:
            message = {"role": step["source"], "content": prompt_text(step["message"])}
        history += [message, *_results(step)]


def _replaces_history(step: Json) -> bool:
    """Whether the agent has compacted its context, and goes on from this step alone."""
    management = (step.get("extra") or {}).get("context_management") or {}
    return bool(management.get("boundary") == "replace")


def _reply(step: Json) -> Message:
    reply: Message = {"role": "assistant", "content": prompt_text(step["message"])}
    if step.get("reasoning_content"):
        reply["reasoning_content"] = step["reasoning_content"]
    for call in step.get("tool_calls") or ():
        # With the standard library's spacing, as models write their arguments.
        function = {"name": call["function_name"], "arguments": json.dumps(call["arguments"])}
        entry = {"id": call["tool_call_id"], "type": "function", "function": function}
        reply.setdefault("tool_calls", []).append(entry)
    return reply


def _results(step: Json) -> Iterator[Message]:
    """A result that names no call answers the next that has none, or else is a user message."""
    results = (step.get("observation") or {}).get("results") or []
    answered = {result.get("source_call_id") for result in results}
    called = [call["tool_call_id"] for call in step.get("tool_calls") or ()]
    unanswered = (call_id for call_id in called if call_id not in answered)
    for result in results:
        content = prompt_text(result.get("content"))
        call_id = result.get("source_call_id") or next(unanswered, None)
        if call_id:
            yield {"role": "tool", "tool_call_id": call_id, "content": content}
        elif content:
            yield {"role": "user", "content": content}


def _count(step: Json, name: str) -> int | None:
    count = (step.get("metrics") or {}).get(name)
    is_one_call = (step.get("llm_call_count") or 1) == 1
    if is_one_call and isinstance(count, int) and count >= 0:
        return count
    return None
