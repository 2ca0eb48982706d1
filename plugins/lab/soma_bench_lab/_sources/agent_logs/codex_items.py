"""Codex's items as it sends them, which is not quite how it logs them."""

from __future__ import annotations

import math

from soma_bench import Message
from soma_bench.messages import outline, text_of
from soma_bench_lab._sources.agent_logs.sessions import Row

_NEVER_SENT = ("ghost_snapshot", "other")
_FOR_THE_LOG_ONLY = "internal_chat_message_metadata_passthrough"
# How Codex begins what it says in the user's name.
_CONTEXT = ("<", "# AGENTS.md instructions")
_BYTES_A_TOKEN = 4
_ALLOWANCE = 1.2  # over a policy's limit, for an output's heading


def as_sent(logged: list[Row], longest_output: int | None) -> list[Message]:
    """Codex logs a tool's whole output, but sends only so many bytes of it."""
    items = []
    for each in logged:
        item = {name: value for name, value in each.items() if name != _FOR_THE_LOG_ONLY}
        if longest_output and "output" in item:
            item["output"] = _cut_output(item["output"], longest_output)
        if item.get("type") not in _NEVER_SENT:
            items.append(item)
    return items


def limit_of_turn(context: Row) -> int | None:
    """The longest output in bytes, by a `turn_context` of the releases that name it there."""
    if not (policy := context.get("truncation_policy")):
        return None
    unit = _BYTES_A_TOKEN if policy["mode"] == "tokens" else 1
    return round(float(policy["limit"]) * unit * _ALLOWANCE)


def limit_of_item(row: Row) -> int | None:
    """The same, from the releases that log it with each output."""
    tokens = (row.get("metadata") or {}).get("fallback_token_limit_override")
    return int(tokens) * _BYTES_A_TOKEN if tokens else None


def said(role: str, text: str) -> Message:
    """A message of the user or the developer."""
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def summarised(items: list[Message], summary: str) -> list[Message]:
    """What earlier releases, which did not log it, made of a history: all but the model's work."""
    kept = [each for each in items if outline(each).role not in ("assistant", "tool")]
    return [*kept, said("user", summary)]


def rolled_back(items: list[Message], turns: int) -> list[Message]:
    """Without the user's last messages and all that followed them."""
    starts = [
        index
        for index, item in enumerate(items)
        if item.get("role") == "user" and not text_of(item.get("content")).startswith(_CONTEXT)
    ]
    return items[: starts[-turns:][0]] if turns > 0 and starts else items


def _cut_output(output: object, room: int) -> object:
    """Its parts share the room."""
    if isinstance(output, str):
        return _cut(output, room)
    if not isinstance(output, list):
        return output
    parts = []
    for part in output:
        if "text" not in part:
            parts.append(part)
        elif part["text"] and room > 0:
            parts.append(part | {"text": _cut(part["text"], room)})
            room -= len(part["text"].encode(errors="replace"))
    return parts


def _cut(text: str, room: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= room:
        return text
    start, end = data[: room // 2], data[len(data) - room // 2 :]
    mark = f"…{math.ceil((len(data) - room) / _BYTES_A_TOKEN)} tokens truncated…"
    return start.decode(errors="ignore") + mark + end.decode(errors="ignore")
