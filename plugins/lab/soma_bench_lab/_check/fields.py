"""What a provider wrote beside its text, and may demand back exactly as it was."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import evolve

from soma_bench import Message, files
from soma_bench.messages import blocks, call_ids, media, outline, unmarked
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.origins import edited_pairs

# A miner may edit these, or another rule judges them. Any other field may be the provider's.
_NOT_THE_PROVIDERS = (
    *("role", "type", "index", "cache_control", "content", "text"),
    *("tool_calls", "function", "custom", "arguments", "input"),
)
_PLAIN_BLOCKS = ("text", "output_text", "tool_use")
_SEAL = re.compile(rb"signature|encrypted", re.IGNORECASE)


def lost_fields(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    """Fields that a message has lost though it stayed. A whole turn may go with all its fields."""
    for index, old, new in edited_pairs(asked, sent):
        judge = _of_reply if outline(old).role == "assistant" else _of_results
        yield from (evolve(finding, message=index) for finding in judge(old, new))
    yield from _lost_reasoning_items(asked, sent)
    yield from _changed_ids(asked, sent)


def _of_reply(old: Message, new: Message) -> Iterator[Finding]:
    yield from _compared(old, new, is_call=old.get("type") == "function_call")
    calls = {call.get("id"): call for call in _calls(new) if isinstance(call.get("id"), str)}
    for call in _calls(old):
        if kept := calls.get(str(call.get("id"))):
            yield from _compared(call, kept, is_call=True)
            if isinstance(call.get("function"), dict) and isinstance(kept.get("function"), dict):
                yield from _compared(call["function"], kept["function"], is_call=True)
    for kind in ("text", "output_text"):
        if len(blocks(old, kind)) == len(blocks(new, kind)):
            for part, kept in zip(blocks(old, kind), blocks(new, kind), strict=True):
                yield from _compared(part, kept, is_call=False)
    for block in blocks(old):
        is_opaque = block.get("type") not in _PLAIN_BLOCKS and block not in media(old)
        if is_opaque and unmarked(block) not in map(unmarked, blocks(new)):
            yield _finding(f"dropped or altered a {block.get('type')} block", block)


def _calls(message: Message) -> list[Message]:
    return blocks(message, field="tool_calls") + blocks(message, "tool_use")


def _compared(
    old: Mapping[str, Any], new: Mapping[str, Any], *, is_call: bool
) -> Iterator[Finding]:
    for name, value in old.items():
        if name in _NOT_THE_PROVIDERS or not value or new.get(name) == value:
            continue
        is_altered = bool(new.get(name))
        change = "altered" if is_altered else "dropped"
        whose = "a tool call's " if is_call else ""
        # Reasoning may be left out whole for some providers. A broken seal is refused by all.
        is_refused = (is_altered or is_call) and bool(_SEAL.search(files.dumps({name: value})))
        yield _finding(f"{change} {whose}{name}", {name: value}, is_refused=is_refused)


def _of_results(old: Message, new: Message) -> Iterator[Finding]:
    for result in blocks(old, "tool_result"):
        for kept in blocks(new, "tool_result"):
            is_same = kept.get("tool_use_id") == result.get("tool_use_id")
            if is_same and result.get("is_error") and not kept.get("is_error"):
                cause = "dropped is_error, so that a failed call looks as if it had worked"
                yield Finding(rule="fields", severity="warning", cause=cause, excerpt=_json(kept))


def _lost_reasoning_items(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    """In a Responses request, reasoning is an item of its own that must stay with its reply."""
    kept_calls = {call for item in sent for call in call_ids(item)}
    kept = [item for item in sent if item.get("type") == "reasoning"]
    lost = None
    for index, item in enumerate(asked):
        if item.get("type") == "reasoning":
            if item not in kept:
                lost = index
        elif outline(item).role != "assistant":
            lost = None
        elif lost is not None and kept_calls.intersection(call_ids(item)):
            change = "dropped or altered a reasoning item or its encrypted_content"
            yield evolve(_finding(change, asked[lost]), message=lost)
            lost = None


def _changed_ids(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    old = [call for message in asked for call in call_ids(message)]
    new = [call for message in sent for call in call_ids(message)]
    if set(old) - set(new) and (unknown := sorted(set(new) - set(old))):
        yield _finding("altered a tool call's id", {"id": unknown[0]})


def _finding(change: str, field: object, *, is_refused: bool = False) -> Finding:
    if is_refused:
        cause = f"{change}, which its provider has signed and demands back; leave it as it came"
        return Finding(rule="fields", cause=cause, excerpt=_json(field))
    cause = f"{change}, which some providers demand back; leave it as it came"
    return Finding(rule="fields", severity="warning", cause=cause, excerpt=_json(field))


def _json(value: object) -> str:
    return files.dumps(value).decode()
