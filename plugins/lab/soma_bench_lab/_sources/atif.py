"""Conversations from ATIF, the format of Harbor's trajectories and of ours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from soma_bench import Message, files, recording
from soma_bench.messages import messages_of, to_blocks
from soma_bench_lab._sources.conversations import (
    CLAUDE_CODES_PATH,
    Conversation,
    Recorded,
    Request,
    wire_of,
)


def from_trajectory(name: str, record: files.Record, problems: files.Problems) -> Conversation:
    """The calls of an ATIF document. It has none if the document is not valid."""
    calls = []
    with problems.collecting(record.where):
        calls = recording.trajectory_calls(record.data)
    return Conversation(name, (_trajectory_request(call, record.data["agent"]) for call in calls))


def _trajectory_request(call: recording.TrajectoryCall, agent: Mapping[str, Any]) -> Request:
    """ATIF has one form for all APIs, but a miner must see the one that the agent spoke."""
    path = CLAUDE_CODES_PATH if agent.get("name") == "claude-code" else None
    wire = wire_of([], call.request, path=path or "")
    messages = messages_of("chat", call.request)
    if wire == "anthropic":
        messages = list(_in_blocks(messages))
    recorded = None
    if call.prompt_tokens:
        recorded = Recorded(
            messages=messages,
            prompt=call.prompt_tokens,
            output=call.output_tokens,
            cache_read=call.cache_read_tokens,
        )
    return Request(
        wire=wire,
        messages=messages,
        body=call.request,
        reply=call.reply,
        recorded=recorded,
        as_sent=False,
        path=path,
    )


def _in_blocks(chat: list[Message]) -> Iterator[Message]:
    """In Anthropic's form, where the results of parallel calls share one user message."""
    for role, group in groupby(chat, key=lambda message: message["role"]):
        if role == "tool":
            yield {"role": "user", "content": [_result_block(each) for each in group]}
        elif role == "assistant":
            yield from ({"role": role, "content": to_blocks(each)} for each in group)
        else:
            yield from group


def _result_block(message: Message) -> Message:
    call_id, content = message["tool_call_id"], message["content"]
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}
