"""Anthropic's messages as Chat messages, and back.

Each tool result becomes a message of its own. Thinking, cache marks and `is_error` are not shown:
they stay with the message or block that has them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Set
from typing import Any

from soma_bench._model.work import Message, Wire
from soma_bench._wires.cache_marks import with_mark_of
from soma_bench._wires.conversion import to_blocks, to_chat
from soma_bench._wires.messages_notes import with_notes_in_place
from soma_bench._wires.parts import blocks
from soma_bench._wires.view import Traced, Unsendable, traced
from soma_bench._wires.view_content import PartForms, shown_text, with_text

_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
_THINKING = ("thinking", "redacted_thinking")
_NEVER_BESIDE_TEXT = ("tool_reference", "search_result")


class MessagesView:
    """It fulfils `view.View`."""

    form: Wire = "chat"
    sealed: Set[int] = frozenset()

    def __init__(self, history: list[Message]) -> None:
        self._history = history
        self.messages: list[Message] = []
        self.places: list[int] = []
        self._contents: list[Any] = []
        """The part of its message's content that each Chat message stands for."""
        for place, message in enumerate(history):
            for shown, content in _split(message):
                self.messages.append(shown)
                self.places.append(place)
                self._contents.append(content)
        self._counts = Counter(self.places)

    def restore(self, returned: list[Message], hidden: Set[int]) -> list[Message]:
        sent_thinking: set[int] = set()
        groups = self._grouped(traced(self.messages, returned, hidden))
        messages = [self._message(group, sent_thinking) for group in groups]
        if groups and self._history:
            messages = self._with_last_mark(messages, groups)
        # Chat takes an empty message, and Anthropic none. Without the last, nothing is asked.
        last = next((each for each in reversed(messages) if each.get("role") == "user"), None)
        messages = [
            each
            for each in messages
            if each is last or not _is_empty(each) or each in self._history
        ]
        if with_notes_in_place(self._history) != self._history:  # its provider has no such rule
            return messages
        return with_notes_in_place(messages)

    def _grouped(self, returned: list[Traced]) -> list[list[Traced]]:
        """Results share a message with each other, and with the words that came with them."""
        groups: list[list[Traced]] = []
        for each in returned:
            if groups and self._shares_message(groups[-1], each):
                groups[-1].append(each)
            else:
                groups.append([each])
        return groups

    def _shares_message(self, group: list[Traced], following: Traced) -> bool:
        if group[-1].message["role"] != "tool":
            return False
        places = [self.places[each.source] for each in group if each.source is not None]
        place = None if following.source is None else self.places[following.source]
        if following.message["role"] != "tool":
            return place in places
        were_sent_apart = bool(places) and place == places[-1] + 1
        return not were_sent_apart

    def _message(self, group: list[Traced], sent_thinking: set[int]) -> Message:
        first = group[0]
        role = first.message["role"]
        if role == "assistant":
            content = self._reply(first, sent_thinking)
        elif role != "tool":
            content = self._content(first)
        else:
            content = [block for each in group for block in _as_blocks(self._content(each))]
        places = [self.places[each.source] for each in group if each.source is not None]
        if not places:
            # Few models take a `system` message here, and none takes a `developer` one.
            return {"role": "assistant" if role == "assistant" else "user", "content": content}
        original = self._history[places[0]]
        if len(group) > 1 and places == [places[0]] * self._counts[places[0]]:
            content = _in_order_of(original["content"], content)
        if content == original.get("content"):
            return original
        return original | {"content": with_mark_of(original.get("content"), content)}

    def _content(self, returned: Traced) -> Any:
        """For a tool's result, or a message that is not the model's."""
        message = returned.message
        if returned.source is None:
            content = _without_blanks(_PARTS.written(message["content"]))
            if message["role"] != "tool":
                return content
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            return [result | {"content": content or ""}]
        old, shown = self._contents[returned.source], self.messages[returned.source]["content"]
        if message.get("content") == shown:
            return old
        if message["role"] != "tool":
            return _without_blanks(_PARTS.restored(old, shown, message["content"]))
        (result,) = old
        return [_edited_result(result, shown, message["content"])]

    def _reply(self, returned: Traced, sent_thinking: set[int]) -> Any:
        source, text = returned.source, shown_text(returned.message.get("content"))
        if source is not None and returned.message == self.messages[source]:
            sent_thinking.add(source)
            return self._contents[source]
        content: list[Any] = []
        for index, calls in returned.kept_calls.items():
            kept = _with_calls(_as_blocks(self._contents[index]), calls)
            if index != source:  # it has only given calls, and the thinking that led to them
                kept = [block for block in kept if _kind(block) in ("tool_use", *_THINKING)]
            elif self.messages[index]["content"]:
                kept = _without_blanks(with_text(kept, text, "text"))
            if index in sent_thinking:
                kept = [block for block in kept if _kind(block) not in _THINKING]
            sent_thinking.add(index)
            content += kept
        content += map(_tool_use, returned.new_calls)
        if text.strip() and not (source is not None and self.messages[source]["content"]):
            kinds = [*map(_kind, content), "tool_use"]
            content.insert(kinds.index("tool_use"), {"type": "text", "text": text})
        was_plain = source is not None and isinstance(self._contents[source], str)
        return text if was_plain and "tool_use" not in map(_kind, content) else content

    def _with_last_mark(self, messages: list[Message], groups: list[list[Traced]]) -> list[Message]:
        """A miner sees no cache mark, so what it writes in place of the last message gets its."""
        sources = {each.source for group in groups for each in group}
        spoken = [index for index, each in enumerate(self.messages) if each["role"] != "system"]
        ends = [index for index, each in enumerate(messages) if each["role"] != "system"]
        if not (spoken and ends) or spoken[-1] in sources or groups[ends[-1]][0].source is not None:
            return messages
        last = messages[ends[-1]]
        content = _as_blocks(last["content"])
        if (marked := with_mark_of(self._contents[spoken[-1]], content)) != content:
            messages[ends[-1]] = last | {"content": marked}
        return messages


def _split(message: Message) -> Iterator[tuple[Message, Any]]:
    """Each Chat message for one of Anthropic's, with the content that it stands for."""
    role, content = str(message.get("role")), message.get("content")
    results = blocks(message, "tool_result") if role == "user" else []
    for result in results:
        (shown,) = to_chat({"role": role, "content": [result]})
        yield shown | {"content": shown_text(result.get("content"))}, [result]
    if results:
        content = [block for block in message["content"] if _kind(block) != "tool_result"]
        if not content:
            return
    shown = {"role": role, "content": _PARTS.shown(content, role)}
    if role == "assistant" and (uses := blocks(message, "tool_use")):
        shown["tool_calls"] = list(map(_shown_call, uses))
    yield shown, content


def _shown_call(use: Message) -> Message:
    call: Message = to_chat({"role": "assistant", "content": [use]})[0]["tool_calls"][0]
    return call


def _edited_result(result: Message, shown: str, edited: Any) -> Message:
    if any(_kind(block) in _NEVER_BESIDE_TEXT for block in blocks(result)):
        return result
    content = _without_blanks(_PARTS.restored(result.get("content"), shown, edited))
    # Anthropic refuses an empty error, and the miner cannot see that this is one.
    if result.get("is_error") and _is_empty({"content": content}):
        content = "Error."
    return result | {"content": content or ""}


def _with_calls(content: list[Any], calls: dict[int, Message]) -> list[Any]:
    """With only these of its tool calls, which are given by their place among all."""
    kept = []
    position = 0
    for block in content:
        if _kind(block) != "tool_use":
            kept.append(block)
            continue
        if call := calls.get(position):
            is_same = call["function"] == _shown_call(block)["function"]
            kept.append(block if is_same else block | _tool_use(call))
        position += 1
    return kept


def _tool_use(call: Message) -> Message:
    (block,) = to_blocks({"tool_calls": [call]})
    if block["input"] is None:
        raise Unsendable("has a tool call whose arguments are no JSON object, as Anthropic needs")
    return block


def _in_order_of(old: list[Any], new: list[Any]) -> list[Any]:
    """With results and other blocks taking turns as they did, if there are as many of each."""
    were_results = [_kind(block) == "tool_result" for block in old]
    results = [block for block in new if _kind(block) == "tool_result"]
    others = [block for block in new if _kind(block) != "tool_result"]
    if (len(results), len(new)) != (sum(were_results), len(old)):
        return new
    return [(results if was_result else others).pop(0) for was_result in were_results]


def _is_empty(message: Message) -> bool:
    content = message.get("content")
    if isinstance(content, list):
        return all(_kind(block) in _THINKING for block in content)
    return not shown_text(content).strip()


def _without_blanks(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    kept = [each for each in content if _kind(each) != "text" or shown_text(each).strip()]
    return with_mark_of(content, kept)


def _as_blocks(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return to_blocks({"content": content})


def _kind(block: object) -> object:
    return block.get("type") if isinstance(block, dict) else None


def _media_to_chat(block: Message) -> Message | None:
    match block:
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "image", "source": {"url": str(url)}}:
            return {"type": "image_url", "image_url": {"url": url}}
    return None


def _media_from_chat(part: Message) -> Message | None:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            source = {"type": "url", "url": url}
            if found := _DATA_URL.fullmatch(url):
                source = {"type": "base64", "media_type": found[1], "data": found[2]}
            return {"type": "image", "source": source}
    return None


_PARTS = PartForms(text_type="text", media_to_chat=_media_to_chat, media_from_chat=_media_from_chat)
