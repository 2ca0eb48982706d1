"""A history that is logged in one form and sent in that of any API, as by Copilot and OpenClaw."""

from __future__ import annotations

import json
from itertools import groupby

from attrs import field, frozen

from soma_bench import Message, Wire
from soma_bench.messages import text_of
from soma_bench_lab._sources.agent_logs.sessions import History


@frozen(eq=False)
class Said:
    """A message of the user, or of the agent in the user's name."""

    text: str = field(converter=text_of)


@frozen(eq=False)
class Result:
    """What a tool answered."""

    call_id: str
    text: str = field(converter=text_of)


@frozen
class ToolCall:
    """A call of a tool."""

    id: str
    name: str
    arguments: object

    @property
    def text(self) -> str:
        """Its arguments, as JavaScript writes them."""
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(self.arguments or {}, ensure_ascii=False, separators=(",", ":"))


@frozen(eq=False)
class Reply:
    """All that the model answered in one call."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    signed: tuple[Message, ...] = ()
    """Its reasoning as the blocks or items that the provider needs back."""

    def __add__(self, more: Reply) -> Reply:
        return Reply(
            self.text + more.text,
            self.calls + more.calls,
            self.reasoning + more.reasoning,
            self.signed + more.signed,
        )

    def in_chat(self) -> Message:
        """As a Chat Completions message whose content is text."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.calls:
            message["tool_calls"] = list(map(_chat_call, self.calls))
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        return message


Turn = Said | Reply | Result


class Forms:
    """Converts each turn once, so that all calls of a conversation share its messages."""

    def __init__(self) -> None:
        self._known: dict[tuple[Wire, tuple[Turn, ...]], list[Message]] = {}

    def messages(self, wire: Wire, history: History[Turn]) -> list[Message]:
        """The history in an API's form."""
        messages = []
        for _, group in groupby(history.items(), key=type):
            turns = tuple(group)
            if (wire, turns) not in self._known:
                self._known[wire, turns] = _converted(wire, turns)
            messages += self._known[wire, turns]
        return messages


def _converted(wire: Wire, turns: tuple[Turn, ...]) -> list[Message]:
    """Of turns of one kind. Anthropic takes those as one message."""
    if wire == "anthropic":
        role = "assistant" if isinstance(turns[0], Reply) else "user"
        return [{"role": role, "content": [each for turn in turns for each in _blocks(turn)]}]
    if wire == "responses":
        return [each for turn in turns for each in _items(turn)]
    return list(map(_chat_message, turns))


def _chat_message(turn: Turn) -> Message:
    if isinstance(turn, Said):
        return {"role": "user", "content": turn.text}
    if isinstance(turn, Result):
        return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
    return turn.in_chat() | {"content": turn.text or None}


def _chat_call(call: ToolCall) -> Message:
    function = {"name": call.name, "arguments": call.text}
    return {"id": call.id, "type": "function", "function": function}


def _blocks(turn: Turn) -> list[Message]:
    if isinstance(turn, Said):
        return [{"type": "text", "text": turn.text}]
    if isinstance(turn, Result):
        return [{"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text}]
    blocks = [each for each in turn.signed if each.get("type") != "reasoning"]
    if turn.text:
        blocks.append({"type": "text", "text": turn.text})
    for call in turn.calls:
        arguments = call.arguments or {}
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


def _items(turn: Turn) -> list[Message]:
    if isinstance(turn, Said):
        return [_text_item("user", "input_text", turn.text)]
    if isinstance(turn, Result):
        return [{"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}]
    items = [each for each in turn.signed if each.get("type") == "reasoning"]
    if turn.text:
        items.append(_text_item("assistant", "output_text", turn.text))
    for call in turn.calls:
        tool = {"name": call.name, "arguments": call.text}
        items.append({"type": "function_call", "call_id": call.id, **tool})
    return items


def _text_item(role: str, kind: str, text: str) -> Message:
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}
