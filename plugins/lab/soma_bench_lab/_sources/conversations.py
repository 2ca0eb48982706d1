"""Recorded conversations, as the requests that an agent made one after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench import Message, ModelRequest, Usage, Wire
from soma_bench.messages import as_chat, blocks, outline, route_of

CLAUDE_CODES_PATH = "/v1/messages"
"""What miners are told under that agent, even of calls that were translated."""

_PREAMBLE_FIELDS = ("tools", "system", "instructions")
_ANTHROPIC_BLOCKS = {"thinking", "redacted_thinking", "image", "document"}


@frozen(kw_only=True)
class Recorded:
    """What the provider counted for a call, and the messages that it counted."""

    messages: list[Message] = field(repr=False)
    prompt: int
    """0 if only the output was recorded."""
    output: int | None
    cache_read: int | None = None
    cache_write: int | None = None
    cost: float | None = None
    """US dollars."""
    was_unpriced: bool = False
    """Our proxy metered it, and found no cost."""


@frozen(kw_only=True)
class Request:
    """One call of a conversation, as the agent made it."""

    wire: Wire
    messages: list[Message] = field(repr=False)
    body: Mapping[str, Any] = field(factory=dict, repr=False)
    """Read for the model's name and the preamble."""
    reply: Message | None = field(default=None, repr=False)
    recorded: Recorded | None = None
    billed: bool = True
    """False if the provider refused it. The miner saw it all the same."""
    as_sent: bool = True
    """False if it was cut from a transcript, whose cache markers say nothing about this call."""
    marked_by_proxy: bool = False
    """The proxy put cache marks on its last two messages."""
    path: str | None = None
    """What its miner was told, if that is known."""
    prompt: str | None = field(default=None, repr=False)
    """The task that its agent was given, if that is known."""
    sent_model: str | None = None
    """The model that answered, where a run put its own in place of the one that the agent named."""
    number: int | None = None
    """In its run's recording, which counts the proxy's retries too."""

    @property
    def preamble(self) -> list[Any]:
        """What comes ahead of the messages and is never shown to a miner."""
        return [self.body[key] for key in _PREAMBLE_FIELDS if self.body.get(key)]

    @property
    def model(self) -> str | None:
        """The model that it went to, if that is known."""
        model = self.sent_model or self.body.get("model")
        return model if isinstance(model, str) else None

    @property
    def marks_last_message(self) -> bool:
        """A `cache_control` on the request itself stands for one on its last message."""
        return bool(self.body.get("cache_control"))

    @property
    def for_miner(self) -> ModelRequest:
        """With all its messages: the caller hides the protected ones."""
        path = self.path or route_of(self.wire)
        return ModelRequest(wire=self.wire, path=path, messages=self.messages)


@frozen(kw_only=True)
class RecordedArm:
    """An arm of a recorded run."""

    run: Path
    name: str
    prices: str | None = None
    """Its `--prices`."""
    has_miner: bool = False
    additions: int = 0
    """How many options it has under test, as an arm of a manifest may."""


@frozen
class Conversation:
    """The calls of one attempt or one transcript, in order."""

    id: str
    requests: Iterable[Request] = field(repr=False)
    """May be read only once."""
    notes: tuple[str, ...] = ()
    """What a reader of its figures should know."""
    service_calls: Path | None = None
    """Where its miner's own calls would be recorded."""
    totals: Usage | None = field(default=None, kw_only=True)
    """The counts for all of its calls, from a log that has none for each call.

    `input_tokens` leaves out cached ones. `cache_read_tokens` is None if the log does not say.
    """
    totals_are_exact: bool = field(default=True, kw_only=True)
    """An agent's estimate, or a total that covers other calls too, is shown but scales nothing."""
    arm: RecordedArm | None = field(default=None, kw_only=True)
    """None unless a run recorded it."""

    def numbered(self) -> Iterator[tuple[int, Request]]:
        """Its requests from 1. Those of a run have the numbers that its report shows."""
        return ((each.number or count, each) for count, each in enumerate(self.requests, 1))


def wire_of(messages: list[Message], body: Mapping[str, Any], *, path: str = "") -> Wire:
    """The API of a request that does not name it, by its surest sign. Plain text is alike in both.

    A `system` message is no sign, since Claude Code sends those to Anthropic's API. Nor is the path
    a sure one: the SOMA network gives Anthropic's to calls that it has translated to Chat.
    """
    if "input" in body and "messages" not in body:
        return "responses"
    tools = blocks(dict(body), field="tools")
    kinds = {str(block.get("type")) for each in messages for block in blocks(each)}
    if any(each.get("role") == "tool" or each.get("tool_calls") for each in messages):
        return "chat"
    if kinds & {"tool_use", "tool_result"} or any("input_schema" in each for each in tools):
        return "anthropic"
    route = path.partition("?")[0]
    if any("function" in each for each in tools) or route.endswith(route_of("chat")):
        return "chat"
    if route_of("anthropic") in route or body.get("system") or kinds & _ANTHROPIC_BLOCKS:
        return "anthropic"
    return "chat"


def requests_of(messages: list[Message], body: Mapping[str, Any]) -> Iterator[Request]:
    """A transcript's calls: one before each assistant message, and one for an unanswered end."""
    wire = wire_of(messages, body)
    for end in range(1, len(messages) + 1):
        reply = messages[end] if end < len(messages) else None
        is_models_turn = reply is None or outline(reply).role == "assistant"
        if is_models_turn and outline(messages[end - 1]).role != "assistant":
            if reply and wire == "responses":
                reply = _joined_reply(messages[end:])
            yield Request(wire=wire, messages=messages[:end], body=body, reply=reply, as_sent=False)


def _joined_reply(items: list[Message]) -> Message:
    """Each part of a reply is an item of its own."""
    parts = takewhile(lambda item: outline(item).role == "assistant", items)
    return as_chat("responses", {"input": list(parts)})[0]
