"""The model calls that a trajectory in ATIF, Harbor's format, stands for."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import field, frozen

from soma_bench._errors import UsageError
from soma_bench._model.work import Message
from soma_bench.messages import prompt_text

Json = Mapping[str, Any]

_SOURCES = ("system", "user", "agent")
# ATIF has no field for them, so each writer has its own name under `extra`.
_CACHE_WRITES = (
    *("cache_creation_tokens", "cache_creation_input_tokens", "input_cache_creation"),
    *("cache_write_tokens", "cache_write_input_tokens"),
)


@frozen(kw_only=True)
class TrajectoryCall:
    """One call, as the Chat Completions request that the steps before it add up to."""

    request: Json = field(repr=False)
    """The `messages`, and the `model` and `tools`, which may be None."""
    reply: Message = field(repr=False)
    prompt_tokens: int | None
    """Cached or not. Each count is None unless the trajectory gives it for this call alone."""
    cache_read_tokens: int | None
    cache_creation_tokens: int | None
    output_tokens: int | None
    cost: float | None
    """US dollars."""


def trajectory_calls(trajectory: Json) -> list[TrajectoryCall]:
    """The main agent's calls, without its sub-agents'. Raises `UsageError` if it is not ATIF."""
    check_trajectory(trajectory)
    agent, steps = trajectory["agent"], trajectory["steps"]
    # Most writers leave out a count of 0, so one step that has it settles the rest.
    counts_cache = any(_count(step, "cached_tokens") is not None for step in steps)
    omits_writes = any(map(_lacks_cache_writes, steps))
    calls = []
    history: list[Message] = []
    for step in steps:
        if _replaces_history(step):
            history = [each for each in history if each["role"] == "system"]
        if step["source"] == "agent":
            if history and step.get("llm_call_count") != 0 and not step.get("is_copied_context"):
                request = {
                    "model": step.get("model_name") or agent.get("model_name"),
                    "tools": agent.get("tool_definitions"),
                    "messages": list(history),
                }
                calls.append(_call(request, step, counts_cache, omits_writes))
            history.append(_reply(step))
        elif step["source"] == "user" or step.get("message"):
            history.append({"role": step["source"], "content": _content(step.get("message"))})
        history += _results(step)
    return calls


def check_trajectory(trajectory: Json) -> None:
    """Raise `UsageError`, with the place, unless it has the form that is read here."""
    _require(trajectory, "", agent=dict, steps=list)
    for number, step in enumerate(trajectory["steps"], 1):
        place = f" in step {number}"
        _require(step, place, source=str)
        if step["source"] not in _SOURCES:
            raise _invalid(f"the source {step['source']!r:.40}{place} is not one of {_SOURCES}")
        _allow(step, place, tool_calls=list, observation=dict, metrics=dict, extra=dict)
        _allow(step, place, llm_call_count=int, reasoning_content=str)
        _allow(step.get("observation") or {}, place, results=list)
        for call in step.get("tool_calls") or ():
            _require(call, f" in a tool call of step {number}", tool_call_id=str, function_name=str)
        for result in (step.get("observation") or {}).get("results") or ():
            _allow(result, f" in a result of step {number}", source_call_id=str)


def _require(value: Any, place: str, **kinds: type) -> None:
    _allow(value, place, **kinds)
    for name in kinds:
        if value.get(name) is None:
            raise _invalid(f"{name!r} is missing{place}")


def _allow(value: object, place: str, **kinds: type) -> None:
    if not isinstance(value, Mapping):
        raise _invalid(f"expected an object{place}")
    for name, kind in kinds.items():
        if value.get(name) is not None and not isinstance(value[name], kind):
            found = type(value[name]).__name__
            raise _invalid(f"expected {kind.__name__} for {name!r}{place}, found {found}")


def _invalid(cause: str) -> UsageError:
    return UsageError(f"not a valid ATIF trajectory: {cause}")


def _call(request: Json, step: Json, counts_cache: bool, omits_writes: bool) -> TrajectoryCall:
    prompt, read = _count(step, "prompt_tokens"), _count(step, "cached_tokens")
    written = _cache_writes(step)
    if prompt is not None:
        if counts_cache:
            read = read or 0
        # The prompt is meant to include both, but some writers leave out one or the other.
        if prompt < (read or 0):
            prompt += (read or 0) + (written or 0)
        elif omits_writes:
            prompt += written or 0
    return TrajectoryCall(
        request=request,
        reply=_reply(step),
        prompt_tokens=prompt,
        cache_read_tokens=read,
        cache_creation_tokens=written,
        output_tokens=_count(step, "completion_tokens"),
        cost=_cost(step),
    )


def _cache_writes(step: Json) -> int | None:
    return next(filter(None, (_count(step, "extra", name) for name in _CACHE_WRITES)), None)


def _lacks_cache_writes(step: Json) -> bool:
    """Whether its prompt is too small to hold them. Its writer then omits them in all steps."""
    prompt, read = _count(step, "prompt_tokens"), _count(step, "cached_tokens") or 0
    return prompt is not None and read <= prompt < read + (_cache_writes(step) or 0)


def _replaces_history(step: Json) -> bool:
    """Whether the agent has compacted its context, and goes on from this step alone."""
    match step.get("extra"):
        case {"context_management": {"boundary": "replace"}}:
            return True
    return False


def _reply(step: Json) -> Message:
    reply: Message = {"role": "assistant", "content": prompt_text(step.get("message"))}
    if step.get("reasoning_content"):
        reply["reasoning_content"] = step["reasoning_content"]
    for call in step.get("tool_calls") or ():
        arguments = call.get("arguments") or {}
        if not isinstance(arguments, str):
            # With the standard library's spacing, as models write their arguments.
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": call["function_name"], "arguments": arguments}
        entry = {"id": call["tool_call_id"], "type": "function", "function": function}
        reply.setdefault("tool_calls", []).append(entry)
    return reply


def _results(step: Json) -> Iterator[Message]:
    """A result that names no call answers the next that has none, or else is a user message.

    A call that is left over gets an empty result, since no provider takes one without.
    """
    results = (step.get("observation") or {}).get("results") or []
    answered = {result.get("source_call_id") for result in results}
    called = [call["tool_call_id"] for call in step.get("tool_calls") or ()]
    unanswered = (call_id for call_id in called if call_id not in answered)
    said = []
    for result in results:
        content = _content(result.get("content"))
        call_id = result.get("source_call_id") or next(unanswered, None)
        if call_id:
            yield {"role": "tool", "tool_call_id": call_id, "content": content}
        elif content:
            said.append({"role": "user", "content": content})
    yield from ({"role": "tool", "tool_call_id": each, "content": ""} for each in unanswered)
    yield from said


def _content(value: object) -> str | list[Message]:
    """Plain text, unless it has an image or a sound."""
    parts = [_part(each) for each in value] if isinstance(value, list) else []
    if all(each["type"] == "text" for each in parts):
        return prompt_text(value)
    return parts


def _part(part: object) -> Message:
    """ATIF holds only the path of an image or a sound, which stands in for its data."""
    match part:
        case {"type": "image", "source": {"path": path}}:
            return {"type": "image_url", "image_url": {"url": path}}
        case {"type": "audio", "source": {"path": path}}:
            return {"type": "input_audio", "input_audio": {"data": path}}
    return {"type": "text", "text": prompt_text(part)}


def _cost(step: Json) -> float | None:
    match step.get("metrics"):
        case {"cost_usd": int(cost) | float(cost)} if 0 < cost < math.inf:
            return cost
    return None


def _count(step: Json, *path: str) -> int | None:
    count = step.get("metrics")
    for name in path:
        count = count.get(name) if isinstance(count, dict) else None
    is_one_call = (step.get("llm_call_count") or 1) == 1
    if is_one_call and isinstance(count, int) and count >= 0:
        return count
    return None
