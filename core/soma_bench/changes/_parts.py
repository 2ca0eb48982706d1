"""A prompt as the parts that a reader sees. A part is a message, or one tool result of several."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from attrs import field, frozen

from soma_bench._model.work import Message, Wire
from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import unmarked
from soma_bench.files import dumps, loads
from soma_bench.messages import blocks, messages_of, shared_prefix, text_of, to_chat

TextKind = Literal["reasoning", "content", "call", "fields"]


@frozen
class Prompt:
    """What the model is to read at one call."""

    wire: Wire
    messages: Sequence[Message] = field(repr=False)
    body: Mapping[str, Any] = field(factory=dict, repr=False)
    """Read only for what comes before the messages: the tools and the system prompt."""

    @classmethod
    def of(cls, wire: Wire, body: Mapping[str, Any]) -> Prompt:
        """That of a whole request."""
        return cls(wire, messages_of(wire, body), body)


class Text(NamedTuple):
    """One text of a part."""

    kind: TextKind
    text: str
    tool: str = ""
    """The tool that a `call` calls. Its text is the arguments."""
    call_id: str = ""


# With slots, a cached property would slow the reading of every attribute.
@frozen(cache_hash=True, slots=False)
class Part:
    """Two are equal if they read the same, wherever their cache marks are."""

    role: str
    """As in Chat. The definitions of the tools have the role `tools`."""
    texts: tuple[Text, ...] = field(repr=False)
    ids: tuple[str, ...] = ()
    """Of the tool calls that it makes or answers."""
    is_reasoning: bool = False
    """It is an item of reasoning alone, which may have no text at all."""
    original: object = field(default=None, eq=False, repr=False)
    """In its API's own form. None if it was pieced together to compare two APIs."""

    @cached_property
    def text(self) -> str:
        """All of its texts."""
        return "\n".join(each.text for each in self.texts)

    @cached_property
    def words(self) -> frozenset[str]:
        """Those of its texts."""
        return frozenset(self.text.split())

    @cached_property
    def label(self) -> Hashable:
        """What it is known by: the ids of its tool calls, which outlast an edit, or its texts."""
        if self.ids:
            return self.role, self.ids
        # Items of a Responses request may differ in nothing but their own id.
        own_id = self.original.get("id") if isinstance(self.original, dict) else None
        return self.role, self.texts, str(own_id)

    def has_fields_of(self, other: Part) -> bool:
        """Whether the two also agree in what is no text, such as an image or a signature."""
        mine, theirs = self.original, other.original
        if mine is None or theirs is None or mine is theirs or mine == theirs:
            return True
        return bool(unmarked(mine) == unmarked(theirs))


class Numbered(NamedTuple):
    """A prompt's parts, and for each the number of its message. None comes before the messages."""

    parts: list[Part]
    numbers: list[int | None]


class _Read(NamedTuple):
    """A side's latest prompt."""

    messages: Sequence[Message]
    preamble: list[tuple[str, object]]
    found: Numbered


class PartReader:
    """Reads the prompts of one attempt, and of each only the messages that it has not met."""

    def __init__(self, redact: Callable[[str], str] = str) -> None:
        self._redact = redact
        self._last: dict[str, _Read] = {}
        self._last_at: dict[int, list[tuple[Message, list[Part]]]] = defaultdict(list)
        """The last two versions of the message with each number."""
        # `id` only spares reading a message again. It is kept, so that its `id` stays its own.
        self._by_id: dict[int, tuple[Message, list[Part]]] = {}

    def read(self, prompt: Prompt, side: str) -> Numbered:
        """`side` names the sequence of prompts, such as the agent's, that this one continues."""
        names = APIS[prompt.wire].preamble_fields
        preamble = [(name, prompt.body[name]) for name in names if prompt.body.get(name)]
        last = self._last.get(side)
        if last and last.preamble == preamble:
            known = shared_prefix(last.messages, prompt.messages, exact=True)
            end = bisect_left(last.found.numbers, known, len(preamble), key=lambda each: each or 0)
            parts, numbers = last.found.parts[:end], last.found.numbers[:end]
        else:
            known = 0
            parts, numbers = [self._preamble(*each) for each in preamble], [None] * len(preamble)
        for number, message in enumerate(prompt.messages[known:], known):
            met = self._by_id.get(id(message))
            for part in met[1] if met else self._parts_at(number, message):
                parts.append(part)
                numbers.append(number)
        found = Numbered(parts, numbers)
        self._last[side] = _Read(prompt.messages, preamble, found)
        return found

    def _parts_at(self, number: int, message: Message) -> list[Part]:
        versions = self._last_at[number]
        for known, parts in versions:
            if known == message:
                return parts
        parts = self.parts_of(message)
        self._by_id[id(message)] = message, parts
        versions[:] = [*versions[-1:], (message, parts)]
        return parts

    def parts_of(self, message: Message) -> list[Part]:
        """One for each tool result in the message, and one for the rest."""
        chats = to_chat(message)
        is_reasoning = isinstance(message, dict) and message.get("type") == "reasoning"
        originals = _split(message) if len(chats) > 1 else [message]
        return [
            Part(chat["role"], tuple(self._texts(chat)), _ids(chat), is_reasoning, original)
            for chat, original in zip(chats, originals, strict=False)
        ]

    def _preamble(self, name: str, value: object) -> Part:
        if name == "tools":
            role, text = "tools", _indented(dumps(value))
        else:
            role, text = "system", text_of(value)
        return Part(role, (Text("content", self._redact(text)),))

    def _texts(self, chat: Message) -> Iterator[Text]:
        if reasoning := chat.get("reasoning_content"):
            yield Text("reasoning", self._redact(reasoning))
        if content := chat["content"]:
            yield Text("content", self._redact(content))
        for call in chat.get("tool_calls", ()):
            arguments = self._redact(_readable(call["function"]["arguments"]))
            yield Text("call", arguments, call["function"]["name"], call["id"])


@lru_cache(maxsize=16)
def _indented(tools: bytes) -> str:
    """Indenting is slow, and all attempts of an agent have the same tools."""
    return dumps(unmarked(loads(tools)), indent=True).decode()


def _ids(chat: Message) -> tuple[str, ...]:
    if chat["role"] == "tool":
        return (chat["tool_call_id"],)
    return tuple(call["id"] for call in chat.get("tool_calls", ()))


def _split(message: Message) -> list[Message]:
    """A message for each of its tool results, and one for its other blocks."""
    results = blocks(message, "tool_result")
    rest = [block for block in message["content"] if block not in results]
    return [message | {"content": content} for content in [*([each] for each in results), rest]]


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
