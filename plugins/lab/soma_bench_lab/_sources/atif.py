"""Conversations from ATIF, the format of Harbor's trajectories and of ours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from soma_bench import Message, Usage, recording
from soma_bench.messages import blocks, messages_of, to_blocks
from soma_bench_lab._sources import counts, harbor, saved
from soma_bench_lab._sources.conversations import (
    CLAUDE_CODES_PATH,
    Conversation,
    Recorded,
    Request,
    wire_of,
)

Json = Mapping[str, Any]

_NO_TASK = "Some ATIF files lack the task, so miners get a stand-in for it."
_OTHER_FILES = (
    "Some ATIF files go on in other files, or have summaries and sub-agents there. Each file is a "
    "conversation of its own, and only their folder brings them all."
)
_TERMINUS = (
    "Terminus writes its commands as text and gets their output as a user's message. They are "
    "replayed as the tool calls that Harbor made of them."
)


def wrote(row: Json) -> bool:
    """Whether it is meant to be such a document."""
    is_named = str(row.get("schema_version")).startswith("ATIF")
    return is_named or ("steps" in row and "agent" in row and "messages" not in row)


def conversations(name: str, document: Json, folder: Path) -> Iterator[Conversation]:
    """The main agent's, and one for each sub-agent in it. Raises `UsageError` if it is not valid.

    `folder` holds the files that it refers to.
    """
    recording.check_trajectory(document)
    steps = [
        each | {"metrics": counts.as_numbers(saved.part(each, "metrics"))}
        for each in document["steps"]
    ]
    main, *others = harbor.threads(steps)
    embedded = blocks(dict(document), field="subagent_trajectories")
    totals = None if others or embedded else _totals(document)
    yield _conversation(name, {**document, "steps": main}, folder, totals)
    for number, thread in enumerate(others, 1):
        yield _conversation(f"{name}/sub-agent-{number}", {**document, "steps": thread}, folder)
    for number, each in enumerate(embedded, len(others) + 1):
        # In a run of ours, those are the calls that a proxy has added.
        if saved.part(each, "agent").get("name") != "compressor":
            yield from conversations(f"{name}/sub-agent-{number}", each, folder)


def _conversation(
    name: str, document: Json, folder: Path, totals: Usage | None = None
) -> Conversation:
    agent = document["agent"]
    agents_name = str(agent.get("name"))
    steps = harbor.as_calls(document["steps"], agents_name, folder)
    notes = []
    opening = list(takewhile(lambda step: step["source"] != "agent", steps))
    if not any(step["source"] == "user" for step in opening):
        steps.insert(len(opening), {"source": "user", "message": "task"})
        notes.append(_NO_TASK)
    if agents_name.startswith("terminus") and any(step.get("tool_calls") for step in steps):
        notes.append(_TERMINUS)
    if lacks_calls := _lacks_calls(document["steps"], totals):
        notes.append(counts.MISSING_CALLS)
    if _has_other_files(document):
        notes.append(_OTHER_FILES)
    calls = recording.trajectory_calls({"agent": agent, "steps": steps})
    requests = (_request(call, agent) for call in calls)
    are_exact = not lacks_calls and agents_name != "swe-agent"  # whose totals are its estimate
    return Conversation(name, requests, tuple(notes), totals=totals, totals_are_exact=are_exact)


def _totals(document: Json) -> Usage | None:
    """None if they may include the calls of another file."""
    is_continuation = "continuation_index" in saved.part(document, "agent", "extra")
    if is_continuation or _has_other_files(document):
        return None
    final = saved.part(document, "final_metrics")
    return counts.totals_of(
        final.get("total_prompt_tokens"),
        final.get("total_completion_tokens"),
        cached=final.get("total_cached_tokens"),
        cost=final.get("total_cost_usd"),
    )


def _lacks_calls(steps: list[harbor.Step], totals: Usage | None) -> bool:
    if any(saved.count(step, "llm_call_count") > 1 for step in steps):
        return True
    prompts = [harbor.prompt_tokens(step) for step in steps if step["source"] == "agent"]
    return totals is not None and all(prompts) and sum(prompts) < (totals.prompt_tokens or 0)


def _has_other_files(document: Json) -> bool:
    return bool(document.get("continued_trajectory_ref")) or any(
        reference.get("trajectory_path")
        for step in document["steps"]
        for reference in harbor.references(step)
    )


def _request(call: recording.TrajectoryCall, agent: Json) -> Request:
    """ATIF has one form for all APIs, but a miner must see the one that the agent spoke."""
    path = CLAUDE_CODES_PATH if agent.get("name") == "claude-code" else None
    wire = wire_of([], call.request, path=path or "")
    messages = messages_of("chat", call.request)
    if wire == "anthropic":
        messages = list(_in_blocks(messages))
    recorded = None
    if call.prompt_tokens or call.output_tokens:
        recorded = Recorded(
            messages=messages,
            prompt=call.prompt_tokens or 0,
            output=call.output_tokens,
            cache_read=call.cache_read_tokens,
            cache_write=call.cache_creation_tokens,
            # Harbor shares that agent's total among the steps, whatever each prompt cost.
            cost=None if agent.get("name") == "mini-swe-agent" else call.cost,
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
            yield from (each | {"content": _blocks(each["content"])} for each in group)


def _result_block(message: Message) -> Message:
    call_id, content = message["tool_call_id"], _blocks(message["content"])
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _blocks(content: str | list[Message]) -> str | list[Message]:
    if isinstance(content, str):
        return content
    return [_image_block(each) if "image_url" in each else each for each in content]


def _image_block(part: Message) -> Message:
    return {"type": "image", "source": {"type": "url", "url": part["image_url"]["url"]}}
