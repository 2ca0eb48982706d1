"""An attempt's recording as a reader wants it: for each call, only what is new in it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soma_bench.messages import as_chat, messages_of
from soma_bench.recording import Call, Change, changes, read_calls

Json = dict[str, Any]

LONGEST_TEXT = 20_000


def clipped(text: str, limit: int = LONGEST_TEXT) -> str:
    if len(text) <= limit:
        return text
    gap = f"\n[{len(text) - limit:,} characters left out here; the attempt's folder has them]\n"
    return text[: limit // 2] + gap + text[-limit // 2 :]


class Story:
    """Calls share their message objects, so `id` tells what was seen before without comparing."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self.changes: list[Json] = []
        self._alive: list[Call] = []  # an id stays unique only while its object lives
        self._history: list[Json] = []
        self._seen: set[tuple[int, int]] = set()
        self._shown: set[tuple[object, ...]] = set()
        self._fates: dict[int, tuple[int | None, int]] = {}
        """By a message's id: the id of what the miner made of it, and the change's number."""
        self._added: dict[int, int] = {}

    def read(self, folder: Path) -> None:
        for call in read_calls(folder):
            self._alive.append(call)
            known = len(self.changes)
            applied = self._changes(call) if call.miner == "changed" and call.sent else []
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
                    "prefixBreak": call.prefix_break,
                    "messages": list(self._new_messages(call)),
                    "fresh": [number for number in applied if number >= known],
                    "kept": [number for number in applied if number < known],
                }
            )

    def _new_messages(self, call: Call) -> Iterator[Json]:
        history = messages_of(call.wire, call.request)
        start = len(self._history) if history[: len(self._history)] == self._history else 0
        self._history = history
        for message in as_chat(call.wire, {**call.request, "messages": [], "input": []}):
            yield from self._once(-1, message)
        for index, item in enumerate(history[start:], start):
            if (index, id(item)) not in self._seen:
                self._seen.add((index, id(item)))
                for message in as_chat("chat", {"messages": [item]}):
                    # After the first call, the assistant's turns were shown as replies.
                    if message["role"] != "assistant" or not self.calls:
                        yield from self._once(index, message)
        if call.reply:
            yield _shown(call.reply)

    def _once(self, index: int, message: Json) -> Iterator[Json]:
        """By value, since moving a cache marker makes an old message a new object."""
        key = index, message["role"], message.get("tool_call_id"), message["content"]
        if key not in self._shown:
            self._shown.add(key)
            yield _shown(message)

    def _changes(self, call: Call) -> list[int]:
        """The numbers of the changes in this call. Only those not seen before are worked out."""
        before, after = (messages_of(call.wire, body or {}) for body in (call.request, call.sent))
        given, made = set(map(id, before)), set(map(id, after))
        applied, explained, old = [], set(), []
        for index, message in enumerate(before):
            if id(message) in made:
                continue
            fate = self._fates.get(id(message))
            if fate and (fate[0] in made if fate[0] else len(after) < len(before)):
                applied.append(fate[1])
                explained.add(fate[0])
            else:
                old.append((index, message))
        new = []
        for index, message in enumerate(after):
            if id(message) in self._added:
                applied.append(self._added[id(message)])
            elif id(message) not in given and id(message) not in explained:
                new.append((index, message))
        found = changes([m for _, m in old], [m for _, m in new]) if old or new else []
        return applied + list(self._remember(found, old, new))

    def _remember(
        self, found: list[Change], old: list[tuple[int, Json]], new: list[tuple[int, Json]]
    ) -> Iterator[int]:
        added = {change.index for change in found if change.kind == "added"}
        partners = [id(message) for n, (_, message) in enumerate(new) if n not in added]
        paired = len(partners) == sum(change.kind == "edited" for change in found)
        for change in found:
            number = len(self.changes)
            index, message = (new if change.kind == "added" else old)[change.index]
            if change.kind == "added":
                self._added[id(message)] = number
            elif change.kind == "removed":
                self._fates[id(message)] = None, number
            elif paired:
                self._fates[id(message)] = partners.pop(0), number
            self.changes.append(
                {
                    "index": index,
                    "role": change.role,
                    "kind": change.kind,
                    "before": change.chars_before,
                    "after": change.chars_after,
                    "diff": clipped(change.diff),
                }
            )
            yield number


def _shown(message: Json) -> Json:
    text = message.get("content") or ""
    shown: Json = {"role": message.get("role"), "text": clipped(text), "size": len(text)}
    if reasoning := message.get("reasoning_content"):
        shown["reasoning"] = clipped(reasoning)
    if calls := message.get("tool_calls"):
        functions = (call["function"] for call in calls)
        shown["tools"] = [[each["name"], clipped(each["arguments"])] for each in functions]
    return shown
