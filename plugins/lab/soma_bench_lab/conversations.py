"""Recorded conversations, as the requests that an agent made one after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from attrs import field, frozen

from soma_bench import ModelRequest
from soma_bench.messages import blocks
from soma_bench_miner.messages import Message

Wire = Literal["chat", "responses", "anthropic"]

_PATHS = {"chat": "/chat/completions", "anthropic": "/messages", "responses": "/responses"}
_FIXED = ("tools", "system", "instructions")


@frozen(kw_only=True)
class Recorded:
    """What the provider counted for a call, and the messages that it counted."""

    messages: list[Message] = field(repr=False)
    prompt: int
    output: int | None
    cache_read: int | None = None
    cache_write: int | None = None
    was_unpriced: bool = False
    """Our proxy metered it, and found no cost."""


@frozen(kw_only=True)
class Request:
    wire: Wire
    messages: list[Message] = field(repr=False)
    body: Mapping[str, Any] = field(factory=dict, repr=False)
    """Read for the model's name and the fixed load."""
    reply: Message | None = field(default=None, repr=False)
    recorded: Recorded | None = None
    billed: bool = True
    """False if the provider refused it. The miner saw it all the same."""
    as_sent: bool = True
    """False if it was cut from a transcript, whose cache markers say nothing about this call."""
    marked_by_proxy: bool = False
    """The proxy put cache marks on its last two messages."""

    @property
    def fixed(self) -> list[Any]:
        """What comes ahead of the messages and is never shown to a miner."""
        return [self.body[key] for key in _FIXED if self.body.get(key)]

    @property
    def for_miner(self) -> ModelRequest:
        return ModelRequest(wire=self.wire, path=_PATHS[self.wire], messages=self.messages)


@frozen
class Conversation:
    id: str
    requests: Iterable[Request] = field(repr=False)
    """May be read only once."""
    note: str | None = None
    """What a reader of its figures should know."""


def wire_of(messages: list[Message], body: Mapping[str, Any]) -> Wire:
    calls = any(blocks(each, "tool_use") or blocks(each, "tool_result") for each in messages)
    chat = any(each.get("role") in ("system", "developer", "tool") for each in messages)
    return "anthropic" if not chat and (calls or body.get("system")) else "chat"


def requests_of(messages: list[Message], body: Mapping[str, Any]) -> Iterator[Request]:
    """A transcript's calls: one before each assistant message, and one for an unanswered end."""
    wire = wire_of(messages, body)
    for end in range(1, len(messages) + 1):
        reply = messages[end] if end < len(messages) else None
        answered = reply is None or reply.get("role") == "assistant"
        if answered and messages[end - 1].get("role") != "assistant":
            yield Request(wire=wire, messages=messages[:end], body=body, reply=reply, as_sent=False)
