"""An attempt's recording as a reader wants it: for each call, only what is new in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import Message
from soma_bench.files import dumps, loads
from soma_bench.messages import as_chat, messages_of, preamble_of
from soma_bench.recording import Call, CallChanges, Change, ChangeTracker
from soma_bench_compare._report.texts import blocks, clipped, clipped_blocks

Json = dict[str, Any]

_BEFORE_THE_HISTORY = -1
"""The place of a system prompt that an API keeps apart from the messages."""


class Conversation:
    """Takes an attempt's calls in order, and makes the JSON that report.js shows of them."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._tracker = ChangeTracker()
        self._part_names: dict[int, str] = {}
        """Of the changes that are not to a message, by their index."""
        self._history: list[Message] = []
        self._shown: set[tuple[object, ...]] = set()
        # A recording's calls share their message objects, so `id` spares comparing them. It stays
        # unique only while its object lives, which is why the message is kept.
        self._seen: dict[tuple[int, int], Message] = {}

    @property
    def changes(self) -> list[Json]:
        """Each distinct change that the miner made. The calls name them by their index."""
        return [
            _change_json(change) | {"part": self._part_names.get(index)}
            for index, change in enumerate(self._tracker.changes)
        ]

    def add(self, call: Call) -> None:
        """Note the next call."""
        history = messages_of(call.wire, call.request)
        changes = CallChanges(new=[], repeated=[])
        if call.miner == "changed" and call.sent:
            changes = self._changes_in(call, call.sent)
        if call.by_miner:  # no part of the agent's conversation, so only its question is shown
            messages = as_chat(call.wire, call.request)[-1:]
        else:
            messages = list(self._new_messages(call, history))
        if call.reply:
            messages.append(call.reply)
        self.calls.append(
            {
                "number": call.number,
                "status": call.status,
                "error": call.error,
                "seconds": call.seconds,
                "prompt": call.usage.prompt_tokens if call.usage.calls else None,
                "cached": call.usage.cache_read_tokens,
                "output": call.usage.output_tokens,
                "miner": call.miner,
                "forwarded": call.forwarded,
                "byMiner": call.by_miner,
                "prefixBreak": call.prefix_break,
                "messages": [_message_json(message) for message in messages],
                "newChanges": changes.new,
                "repeatedChanges": changes.repeated,
            }
        )

    def _changes_in(self, call: Call, sent: Mapping[str, Any]) -> CallChanges:
        if call.sent_wire:  # two APIs have only this form in common
            before, after = as_chat(call.wire, call.request), as_chat(call.sent_wire, sent)
            return self._tracker.follow(before, after)
        before, after = messages_of(call.wire, call.request), messages_of(call.wire, sent)
        changes = self._tracker.follow(before, after)
        if call.forwarded is None:
            return changes
        # A forwarding proxy may also change the tools and the system prompt.
        asked, forwarded = preamble_of(call.wire, call.request), preamble_of(call.wire, sent)
        for name in asked:
            if asked[name] != forwarded[name]:
                found = self._tracker.follow(_as_text(asked[name]), _as_text(forwarded[name]))
                self._part_names |= dict.fromkeys(found.new, name)
                changes = CallChanges(changes.new + found.new, changes.repeated + found.repeated)
        return changes

    def _new_messages(self, call: Call, history: list[Message]) -> Iterator[Message]:
        for message in as_chat(call.wire, {**call.request, "messages": [], "input": []}):
            if self._is_first_showing(_BEFORE_THE_HISTORY, message):
                yield message

        has_begun = any(not each["byMiner"] for each in self.calls)
        extends_last_call = history[: len(self._history)] == self._history
        start = len(self._history) if extends_last_call else 0
        self._history = history
        for index, item in enumerate(history[start:], start):
            if (index, id(item)) in self._seen:
                continue
            self._seen[index, id(item)] = item
            for message in as_chat("chat", {"messages": [item]}):
                # After the first call, the assistant's turns were shown as replies.
                was_a_reply = message["role"] == "assistant" and has_begun
                if not was_a_reply and self._is_first_showing(index, message):
                    yield message

    def _is_first_showing(self, index: int, message: Message) -> bool:
        """By value, since moving a cache mark makes an old message a new object."""
        key = index, message["role"], message.get("tool_call_id"), message["content"]
        is_new = key not in self._shown
        self._shown.add(key)
        return is_new


def _as_text(part: object) -> list[Message]:
    """As a history, which is what a tracker compares."""
    if not part:
        return []
    text = part if isinstance(part, str) else dumps(part, indent=True).decode()
    return [{"role": "system", "content": text}]


def _change_json(change: Change) -> Json:
    return {
        "index": change.index,
        "role": change.role,
        "kind": change.kind,
        "before": change.chars_before,
        "after": change.chars_after,
        "diff": clipped_blocks(blocks(change.lines)),
    }


def _message_json(message: Message) -> Json:
    text = message.get("content") or ""
    shown: Json = {"role": message.get("role"), "text": clipped(text), "size": len(text)}
    if reasoning := message.get("reasoning_content"):
        shown["reasoning"] = clipped(reasoning)
    if calls := message.get("tool_calls"):
        functions = (call["function"] for call in calls)
        shown["tools"] = [
            (function["name"], clipped(_readable(function["arguments"]))) for function in functions
        ]
    return shown


def _readable(arguments: str) -> str:
    """A line for each of a tool call's arguments. JavaScript would round their large integers."""
    try:
        parsed = loads(arguments)
    except ValueError:  # a model may write anything there
        return arguments
    if not isinstance(parsed, dict):
        return arguments
    lines = []
    for name, value in parsed.items():
        text = value if isinstance(value, str) else dumps(value).decode()
        lines.append(f"{name}: {text}")
    return "\n".join(lines)
