"""Conversations from SWE-agent's `.traj` files, and from the data sets that are made of them.

A file has the `history` of messages, and a `trajectory` of steps. Since version 1.0 the steps also
include replies that were rejected, and hold the history as its processors had left it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from soma_bench import Message, UsageError
from soma_bench.messages import blocks, text_of
from soma_bench_lab._sources import counts, saved
from soma_bench_lab._sources.conversations import Conversation, Request

Json = Mapping[str, Any]

_KEEP_ALL_TEXT = ("default", "cache_control", "tag_tool_call_observations", "image_parsing")
_ESTIMATED = (
    "Since version 1.0, SWE-agent's totals are its own estimate, which leaves out tool schemas, "
    "and from the output also tool calls. They are shown as recorded, but scale nothing."
)
_UNSHORTENED = (
    "Some of SWE-agent's files hold only the whole history, and so that is replayed. If the agent "
    "shortened old output by itself, a miner would save less on top of that."
)


@frozen
class _Call:
    prompt: list[Message]
    reply: Message | None
    is_as_processed: bool = False


def wrote(row: Json) -> bool:
    """Whether it is such a file, or only the history of one."""
    if any(wrote(each) for each in blocks(dict(row), field="attempts")):
        return True
    if any("response" in step and "action" in step for step in _steps(row)):
        return True
    if row.get("history") == [] and "trajectory" in row:
        return True
    if any("role" in each for each in blocks(dict(row), field="history")):
        return True
    return any(
        "agent" in each and each.keys() & {"message_type", "thought"}
        for each in blocks(dict(row), field="messages")
    ) or any("system_prompt" in each for each in _steps(row))


def conversations(name: str, row: Json) -> Iterator[Conversation]:
    """One for each attempt. Raises `UsageError` if it is not valid."""
    # Beside its attempts, a file has a copy of the best one.
    attempts = blocks(dict(row), field="attempts") or [dict(row)]
    for number, attempt in enumerate(attempts):
        yield _conversation(name if len(attempts) == 1 else f"{name}/attempt_{number}", attempt)


def _conversation(name: str, row: Json) -> Conversation:
    stats = saved.part(row, "info", "model_stats")
    calls_made = saved.count(stats, "api_calls")
    config = saved.part(saved.decoded(row.get("replay_config")), "agent")
    history = _history(row)
    calls = list(_calls(history, _steps(row), calls_made))
    model = saved.part(config, "model").get("name") or row.get("model") or row.get("model_name")
    body = saved.body_of(row, model, is_marked=any(map(saved.has_mark, history)))
    requests = (
        Request(
            wire="chat",
            messages=[_as_sent(each) for each in call.prompt],
            body=body,
            reply=call.reply and _as_sent(call.reply),
        )
        for call in calls
    )
    totals = counts.totals_of(
        stats.get("tokens_sent"), stats.get("tokens_received"), cost=stats.get("instance_cost")
    )
    is_estimate = "total_cost" not in stats  # which only the releases before 1.0 wrote
    notes = []
    if totals and is_estimate:
        notes.append(_ESTIMATED)
    if calls_made > len(calls):
        notes.append(counts.MISSING_CALLS)
    if _may_shorten(config) and not any(call.is_as_processed for call in calls):
        notes.append(_UNSHORTENED)
    are_exact = not is_estimate and calls_made <= len(calls)
    return Conversation(name, requests, tuple(notes), totals=totals, totals_are_exact=are_exact)


def _steps(row: Json) -> list[Message]:
    return blocks({"steps": saved.decoded(row.get("trajectory"))}, field="steps")


def _history(row: Json) -> list[Message]:
    """The main agent's messages."""
    field = "history" if "history" in row else "messages"
    history = row.get(field)
    if history is None:
        history = _history_in_steps(_steps(row))
    entries = saved.checked(history, field)
    return [each for each in entries if each.get("agent") in (None, entries[0].get("agent"))]


def _history_in_steps(steps: list[Message]) -> list[Message]:
    if steps and all("role" in each for each in steps):  # as a published data set has them
        return [
            {
                "role": "assistant" if each["role"] == "ai" else each["role"],
                "content": each.get("text") or each.get("system_prompt") or "",
            }
            for each in steps
        ]
    for step in reversed(steps):
        if query := _saved_prompt(step, "query"):
            return [*query, {"role": "assistant", "content": step.get("response")}]
        if messages := _saved_prompt(step, "messages"):
            return messages
    raise UsageError(
        'this trajectory of SWE-agent has no "history", and its steps have no "query", '
        "so what the model was sent is unknown"
    )


def _calls(history: list[Message], steps: list[Message], calls_made: int) -> Iterator[_Call]:
    """A call for each reply in the history, and for each step whose reply was rejected."""
    turns = [index for index, each in enumerate(history) if index and _is_turn(each)]
    has_exit = bool(turns) and _is_exit(history[turns[-1]])
    end = turns.pop() if has_exit else len(history)
    steps = [each for each in steps if "response" in each and not _is_exit(each)]
    rejected = max(len(steps) - len(turns), 0)
    calls = len(turns) + rejected
    waiting = deque(turns)
    processed: list[Message] = []
    for step in steps:
        index = waiting[0] if waiting else end
        if rejected and not (waiting and _are_alike(step, history[index])):
            rejected -= 1
            reply = {"role": "assistant", "content": step["response"]}
        else:
            reply = history[waiting.popleft()]
        prompt = _saved_prompt(step, "query") or processed
        yield _Call(prompt or history[:index], reply, bool(prompt))
        # Version 1.0 saves the messages after the step, which are the next one's prompt.
        processed = _saved_prompt(step, "messages")
    for index in waiting:
        yield _Call(history[:index], history[index])
    if has_exit and calls_made > calls:  # such as the call that went over the cost limit
        yield _Call(processed or history[:end], None)


def _saved_prompt(step: Message, field: str) -> list[Message]:
    """A step that asked no model has `[{}]`."""
    if not any(blocks(step, field=field)):
        return []
    return saved.checked(step[field], field)


def _is_turn(entry: Message) -> bool:
    return entry["role"] == "assistant" and not entry.get("is_demo")


def _is_exit(entry: Message) -> bool:
    """The agent writes why it stops as if the model had said so."""
    text = text_of(entry.get("content") or entry.get("response"))
    action = str(entry.get("action") or "")
    is_reason = text.startswith(("Exit due to", "Exiting due to"))
    return is_reason and (not action or action.startswith("exit"))


def _are_alike(step: Message, entry: Message) -> bool:
    is_same_text = text_of(step["response"]) == text_of(entry.get("content"))
    return is_same_text and step.get("action") == entry.get("action", step.get("action"))


def _as_sent(entry: Message) -> Message:
    message = saved.as_sent(entry)
    match entry:
        case {"role": "tool", "tool_call_ids": [call_id, *_]}:
            message["tool_call_id"] = call_id
    return message


def _may_shorten(config: Json) -> bool:
    """Before version 1.0, a file does not say."""
    if not config:
        return True
    processors = blocks(dict(config), field="history_processors")
    processors.append(dict(saved.part(config, "history_processor")))
    return any(each.get("type", "default") not in _KEEP_ALL_TEXT for each in processors)
