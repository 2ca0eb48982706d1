"""An attempt's recording as a reader wants it: for each call, only what is new in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from attrs import evolve

from soma_bench import Message
from soma_bench.changes import (
    CallChanges,
    ChangeTracker,
    Entry,
    Part,
    Prompt,
    break_json,
    change_json,
    entry_json,
)
from soma_bench.messages import as_chat, call_ids, messages_of
from soma_bench.recording import Call
from soma_bench_compare._report.texts import LONGEST_TEXT, clipped

Json = dict[str, Any]
_Shown = list[int | Message]
"""A call's messages: entries of the tracker by index, and messages that are in no prompt."""


class Conversation:
    """An attempt's calls, with what its miner did to them."""

    def __init__(self, calls: Sequence[Call], redact: Callable[[str], str] = str) -> None:
        self.tracker = ChangeTracker(redact)
        self.held: dict[int, list[int]] = {}
        """The tracker's entries in each request, by the call's number."""
        self._calls: list[tuple[Json, _Shown]] = []
        self._replies: list[tuple[Message, _Shown]] = []
        """Those that no later request has held yet, each with the messages of its call."""
        in_order = sorted(calls, key=lambda call: call.number)
        for index, call in enumerate(in_order):
            self._add(call, is_last_try=not _was_tried_again(call, in_order[index + 1 :]))

    def to_json(self) -> Json:
        """The view that the page's script draws."""
        entries = self.tracker.entries
        changed = {change.entry for change in self.tracker.changes}
        messages = [_message_json(each, index in changed) for index, each in enumerate(entries)]
        calls = []
        for row, shown in self._calls:
            indices = []
            for each in shown:
                if not isinstance(each, int):
                    for part in self.tracker.parts_of(each):
                        indices.append(len(messages))
                        messages.append(_message_json(Entry(None, part), is_changed=False))
                elif messages[each]:
                    indices.append(each)
            calls.append(row | {"messages": indices})
        changes = [change_json(each, entries[each.entry]) for each in self.tracker.changes]
        return {"messages": messages, "changes": changes, "calls": calls}

    def _add(self, call: Call, *, is_last_try: bool) -> None:
        row = _call_json(call)
        shown: _Shown = []
        if call.by_miner:  # no part of the agent's conversation, so only its question is shown
            shown += as_chat(call.wire, call.request)[-1:]
        elif is_last_try and not call.control:
            asked = Prompt.of(call.wire, call.request)
            sent = _as_sent(call, asked)
            found = self.tracker.follow(call.number, asked, sent, breaks_cache=call.prefix_break)
            shown += self._new_messages(found)
            self.held[call.number] = found.held
            if call.miner == "changed" and sent:
                row["standing"] = found.standing
            if call.prefix_break:
                row["break"] = break_json(found.cache_break)
        if reply := call.reply:
            shown.append(reply)
            if not call.by_miner and not call.control:
                self._replies.append((reply, shown))
        self._calls.append((row, shown))

    def _new_messages(self, found: CallChanges) -> list[int]:
        """All but earlier replies, which take their place in the call that they answered."""
        entries = self.tracker.entries
        shown = []
        for role, group in groupby(found.entries, key=lambda index: entries[index].part.role):
            indices = list(group)
            if role != "assistant" or not self._replaces_a_reply(indices):
                shown += indices
        return shown + [change.entry for change in found.changes if change.kind == "added"]

    def _replaces_a_reply(self, indices: list[int]) -> bool:
        parts = [self.tracker.entries[index].part for index in indices]
        for position in reversed(range(len(self._replies))):
            reply, shown = self._replies[position]
            if not self._is_same_reply(reply, parts):
                continue
            del self._replies[position]
            shown.remove(reply)
            reasoning = reply.get("reasoning_content")
            if reasoning and not _has_reasoning(parts):  # many agents do not send it back
                shown.append({"role": "assistant", "reasoning_content": reasoning})
            shown += indices
            return True
        return False

    def _is_same_reply(self, reply: Message, parts: list[Part]) -> bool:
        ids = set(call_ids(reply))
        if any(not ids.isdisjoint(part.ids) for part in parts):
            return True
        return _said(self.tracker.parts_of(reply)) == _said(parts)


def _was_tried_again(call: Call, later: Sequence[Call]) -> bool:
    """The proxy's tries are one call to the miner. Replay, too, knows it by the last of them."""
    if call.relayed:
        return False
    return any(each.request == call.request and not each.control for each in later)


def _as_sent(call: Call, asked: Prompt) -> Prompt | None:
    """None if no miner had a say in what the provider got."""
    if call.sent is None or call.miner not in ("changed", "unchanged", "failed"):
        return None
    if call.miner != "changed":
        return asked
    if call.forwarded is None:  # a miner is shown only the messages
        return Prompt(call.wire, messages_of(call.wire, call.sent), call.request)
    return Prompt.of(call.provider_wire, call.sent)


def _said(parts: list[Part]) -> str:
    texts = (text for part in parts for text in part.texts)
    return "".join(each.text.strip() for each in texts if each.kind != "reasoning")


def _has_reasoning(parts: list[Part]) -> bool:
    return any(text.kind == "reasoning" for part in parts for text in part.texts)


def _call_json(call: Call) -> Json:
    row = {
        "number": call.number,
        "status": call.status,
        "prompt": call.usage.prompt_tokens if call.usage.calls else None,
        "cached": call.usage.cache_read_tokens,
        "output": call.usage.output_tokens,
        "byMiner": call.by_miner,
    }
    rare = {"error": call.error, "miner": call.miner, "control": call.control}
    return row | {name: value for name, value in rare.items() if value}


def _message_json(entry: Entry, is_changed: bool) -> Json | None:
    """A changed one is whole, so that all of a cut can be read. Tools are shown only if changed."""
    part = entry.part
    if is_changed:
        return entry_json(entry)
    if part.role == "tools" and entry.message is None:
        return None
    size = sum(len(each.text) for each in part.texts)
    if size <= LONGEST_TEXT:
        return entry_json(entry)
    texts = tuple(each._replace(text=clipped(each.text)) for each in part.texts)
    return entry_json(evolve(entry, part=evolve(part, texts=texts))) | {"size": size}
