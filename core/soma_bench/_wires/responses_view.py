"""The items of a Responses request as Chat messages, and back.

The items of one reply become one assistant's message. Its reasoning, and the calls that the
provider ran itself, are not shown: they stay with that message, and go with it.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Set

from soma_bench._model.work import Message, Wire
from soma_bench._wires.conversion import to_chat
from soma_bench._wires.view import Traced, traced
from soma_bench._wires.view_content import PartForms, shown_text, spread, with_text
from soma_bench.files import loads

_OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
}
_CALLS = tuple(_OUTPUT_OF)
_OUTPUTS = tuple(_OUTPUT_OF.values())
_SPEAKERS = ("system", "developer", "user", "assistant")
_NEVER_IN_A_REPLY = ("compaction", "compaction_summary", "additional_tools")
_FILE_FIELDS = ("file_data", "file_id", "filename")


class ResponsesView:
    """It fulfils `view.View`."""

    form: Wire = "chat"

    def __init__(self, history: list[Message]) -> None:
        self._history = history
        self._groups = _grouped(history)
        self.places = [group[0] for group in self._groups]
        self.sealed: set[int] = set()
        self.messages: list[Message] = []
        unshown_calls: set[str] = set()
        for index, group in enumerate(self._groups):
            items = [history[place] for place in group]
            call_ids = {str(item["call_id"]) for item in items if "call_id" in item}
            is_unshown_output = items[0].get("type") in _OUTPUTS and call_ids <= unshown_calls
            if not is_unshown_output and (message := _shown(items)):
                self.messages.append(message)
                unshown_calls -= call_ids
            else:
                self.messages.append({"role": "system", "content": ""})
                self.sealed.add(index)
                unshown_calls |= call_ids

    def restore(self, returned: list[Message], hidden: Set[int]) -> list[Message]:
        items: list[Message] = []
        output_types: dict[str, str] = {}
        sent_reasoning: set[int] = set()
        for each in traced(self.messages, returned, hidden):
            if each.source in self.sealed:
                items += [self._history[place] for place in self._groups[each.source]]
            elif each.message["role"] == "assistant":
                reply = list(self._reply(each, sent_reasoning))
                calls = [item for item in reply if item.get("type") in _CALLS]
                output_types |= {str(c.get("call_id")): _OUTPUT_OF[c["type"]] for c in calls}
                items += reply
            else:
                items.append(self._single_item(each, output_types))
        return items

    def _single_item(self, returned: Traced, output_types: dict[str, str]) -> Message:
        """For a tool's output, or a message that is not the model's."""
        role, content = returned.message["role"], returned.message["content"]
        if returned.source is not None:
            item = self._history[self.places[returned.source]]
            shown = self.messages[returned.source]["content"]
            if content == shown:
                return item
            key = "output" if role == "tool" else "content"
            return item | {key: _PARTS.restored(item.get(key), shown, content)}
        if role != "tool":
            return {"type": "message", "role": role, "content": _PARTS.written(content)}
        call_id = returned.message["tool_call_id"]
        kind = output_types.get(call_id, "function_call_output")
        return {"type": kind, "call_id": call_id, "output": _PARTS.written(content)}

    def _reply(self, returned: Traced, sent_reasoning: set[int]) -> Iterator[Message]:
        text = shown_text(returned.message.get("content"))
        had_text = returned.source is not None and self.messages[returned.source]["content"]
        is_empty = not (returned.kept_calls or returned.new_calls)
        if (text and not had_text) or is_empty:
            # Ahead of the reasoning, since the provider wants that right before its own item.
            yield {"type": "message", "role": "assistant", "content": text}
        for index, calls in returned.kept_calls.items():
            own_text = text if index == returned.source else None
            kept = self._kept_items(index, calls, own_text)
            yield from self._with_reasoning(self._groups[index], kept, sent_reasoning)
        for call in returned.new_calls:
            function = {name: call["function"][name] for name in ("name", "arguments")}
            yield {"type": "function_call", "call_id": call["id"], **function}

    def _kept_items(
        self, index: int, calls: dict[int, Message], text: str | None
    ) -> dict[int, Message]:
        """What is left of a reply, by place. With no `text`, another message took only calls."""
        items = {place: self._history[place] for place in self._groups[index]}
        call_places = [place for place in items if items[place].get("type") in _CALLS]
        kept = {}
        for position, call in calls.items():
            place = call_places[position]
            kept[place] = _with_call(items[place], call)
        if text is None:
            return kept
        texts = {place: _text_of(item) for place, item in items.items() if _text_of(item)}
        pieces = dict(zip(texts, spread(text, list(texts.values())), strict=False))
        for place, item in items.items():
            if place not in texts:
                if place not in call_places and not _is_reasoning(item):
                    kept[place] = item
                continue
            piece = pieces[place]
            is_needed = not calls or _is_reasoning(items.get(place - 1, {}))
            if piece or (piece == "" and is_needed):
                kept[place] = item | {"content": with_text(item["content"], piece, "output_text")}
        return kept

    def _with_reasoning(
        self, group: list[int], kept: dict[int, Message], sent: set[int]
    ) -> Iterator[Message]:
        """The provider refuses reasoning that nothing follows, and a call without its reasoning."""
        waiting: list[int] = []
        for place in group:
            if _is_reasoning(self._history[place]):
                if place - 1 not in waiting:
                    waiting = []
                waiting.append(place)
            if place in kept or (kept and place == group[-1] and place in waiting):
                yield from (self._history[each] for each in waiting if each not in sent)
                sent.update(waiting)
                waiting = []
            if place in kept:
                yield kept[place]


def _grouped(history: list[Message]) -> list[list[int]]:
    """The places of each reply's items together, and of each other item alone."""
    groups: list[list[int]] = []
    in_reply = False
    for place, item in enumerate(history):
        is_models = _is_models(item, history[place - 1] if place else {})
        if is_models and in_reply:
            groups[-1].append(place)
        else:
            groups.append([place])
        in_reply = is_models
    return groups


def _is_models(item: Message, previous: Message) -> bool:
    kind = str(item.get("type"))
    if _is_message(item):
        return bool(item["role"] == "assistant")
    if kind == "reasoning" or kind.endswith("_call"):
        return True
    # An item of an unknown kind belongs to the reasoning that led to it.
    return _is_reasoning(previous) and kind not in _NEVER_IN_A_REPLY and "call_id" not in item


def _shown(items: list[Message]) -> Message | None:
    """The Chat message for a group. None if Chat has no form for it."""
    first = items[0]
    if first.get("type") in _OUTPUTS:
        return to_chat(first)[0] | {"content": shown_text(first.get("output"))}
    if _is_message(first) and first["role"] != "assistant":
        role = first["role"]
        return {"role": role, "content": _PARTS.shown(first.get("content"), role)}
    # A call of another kind has an output of another kind, which must not lose it.
    if any("call_id" in item and item.get("type") not in _CALLS for item in items):
        return None
    calls = [_shown_call(item) for item in items if item.get("type") in _CALLS]
    if not (calls or any(map(_is_message, items))):
        return None
    message: Message = {
        "role": "assistant",
        "content": "\n".join(filter(None, map(_text_of, items))),
    }
    return message | {"tool_calls": calls} if calls else message


def _shown_call(item: Message) -> Message:
    """A custom tool takes any text, but a miner may expect the JSON that Chat has there."""
    if item["type"] == "custom_tool_call":
        item = item | {"arguments": json.dumps({"input": item.get("input")}, ensure_ascii=False)}
    call: Message = to_chat(item)[0]["tool_calls"][0]
    return call


def _with_call(item: Message, call: Message) -> Message:
    old, new = _shown_call(item)["function"], call["function"]
    changes = {name: new[name] for name in old if new[name] != old[name]}
    if item["type"] == "custom_tool_call" and "arguments" in changes:
        changes["input"] = _custom_input(changes.pop("arguments"))
    return item | changes if changes else item


def _custom_input(arguments: str) -> str:
    with contextlib.suppress(ValueError):
        match loads(arguments):
            case {"input": str(text)}:
                return text
    return arguments


def _is_message(item: Message) -> bool:
    return item.get("type") in (None, "message") and item.get("role") in _SPEAKERS


def _is_reasoning(item: Message) -> bool:
    return item.get("type") == "reasoning"


def _text_of(item: Message) -> str:
    return shown_text(item.get("content")) if _is_message(item) else ""


def _media_to_chat(part: Message) -> Message | None:
    match part:
        case {"type": "input_image", "image_url": str(url)}:
            detail = {"detail": part["detail"]} if part.get("detail") else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        case {"type": "input_file"} if file := _file_fields(part):
            return {"type": "file", "file": file}
    return None


def _media_from_chat(part: Message) -> Message | None:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **_file_fields(file)}
    return None


def _file_fields(holder: Message) -> Message:
    return {name: holder[name] for name in _FILE_FIELDS if holder.get(name)}


_PARTS = PartForms(
    text_type="input_text", media_to_chat=_media_to_chat, media_from_chat=_media_from_chat
)
