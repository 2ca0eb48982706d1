"""The calls that a log tells of, and how they become a conversation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Set
from itertools import pairwise
from typing import Any, Generic, Protocol, TypeVar

from attrs import define, field, frozen

from soma_bench import Message, Usage, Wire
from soma_bench.messages import outline
from soma_bench_lab._sources.conversations import Conversation, Recorded, Request

Row = dict[str, Any]
T = TypeVar("T")

SUMMARY_LEFT_OUT = (
    "{agent} does not log the calls that summarise its history, so the figures leave them out."
)
CUT_BY_THE_AGENT = (
    "At some calls {agent} sent less of the history than its log holds. It is replayed whole, so "
    "savings on it are overstated."
)
_NO_USAGE = (
    "Some calls in {agent}'s logs have no usage. Where a whole conversation has none, what the log "
    "lacks of the system prompt and tool schemas is not counted, so savings are overstated."
)
_NO_TASK = (
    "Some of {agent}'s logs begin in the middle of a conversation. Miners get only the part that "
    "is there, after a stand-in for the task."
)


@frozen(eq=False)
class History(Generic[T]):
    """A list that shares all but its end with an earlier one, so that each call can keep one."""

    _end: tuple[T, ...] = field(default=(), repr=False)
    _earlier: History[T] | None = field(default=None, repr=False)

    def then(self, *items: T) -> History[T]:
        """This one with more at its end."""
        return History(items, self)

    def items(self) -> list[T]:
        """From the first to the last."""
        ends = []
        history: History[T] | None = self
        while history:
            ends.append(history._end)
            history = history._earlier
        return [item for end in reversed(ends) for item in end]


@frozen(kw_only=True)
class Tokens:
    """What a provider counted. `prompt` includes what it read from its cache or wrote to it."""

    prompt: int
    output: int | None
    cache_read: int | None
    cache_write: int | None

    @classmethod
    def of(
        cls, usage: Mapping[str, Any] | None, names: tuple[str, ...], *, input_has_cached: bool
    ) -> Tokens | None:
        """From the fields for input, output, cache reads and cache writes.

        None if there is no prompt in it: agents write zeros where a provider gave no usage.
        """
        counts = [(usage or {}).get(name) for name in names]
        for name, count in zip(names, counts, strict=True):
            if count is not None and (type(count) is not int or count < 0):
                raise ValueError(f"{name} is not a number of tokens")
        given, output, read, written = counts
        cached = (read or 0) + (written or 0)
        prompt = given or 0
        # Some gateways leave the cached tokens out of a count that should hold them.
        if not input_has_cached or cached > prompt:
            prompt += cached
        if not prompt:
            return None
        return cls(prompt=prompt, output=output, cache_read=read, cache_write=written)

    def as_usage(self) -> Usage:
        """With no cost, since a log's own is only its agent's guess."""
        return Usage(
            input_tokens=self.prompt - (self.cache_read or 0) - (self.cache_write or 0),
            output_tokens=self.output,
            cache_read_tokens=self.cache_read,
            cache_creation_tokens=self.cache_write or 0,
            cost=None,
        )


@define(kw_only=True, eq=False)
class Call:
    """One call, whose reply and usage may be spread over later lines."""

    wire: Wire
    messages: Callable[[], list[Message]] = field(repr=False)
    """Makes the list only when it is wanted, since a long session has thousands of calls."""
    model: str | None
    marks: Set[int] = frozenset()
    """A copy of this call, in the log of a resumed or forked session, has one of them too."""
    preamble: Mapping[str, Any] = field(factory=dict, repr=False)
    reply: Message | None = field(default=None, repr=False)
    tokens: Tokens | None = None
    output: int | None = None
    """Its output tokens, from a log that has no other count for each call."""


@define(kw_only=True, eq=False)
class Session:
    """The calls of an agent, or of one of its sub-agents."""

    agent: str
    sub_agent: str | None = None
    path: str | None = None
    """What a miner is told under this agent, if that is not the API's own path."""
    calls: list[Call] = field(factory=list)
    totals: Usage | None = None
    notes: list[str] = field(factory=list)
    """Each may have `{agent}` in it."""

    def conversation(self, name: str, taken: set[Hashable]) -> Conversation:
        """Without the calls that have a mark in `taken`, which then holds its own marks too."""
        calls = []
        for call in self.calls:  # a log may repeat its own history too
            if taken.isdisjoint(call.marks):
                calls.append(call)
            taken.update(call.marks)
        totals = self.totals if len(calls) == len(self.calls) else None
        notes = list(self.notes)
        if not totals and not all(call.tokens for call in calls):
            notes.append(_NO_USAGE)
        if any(_has_shrunk(*pair) for pair in pairwise(calls)):
            notes.append(CUT_BY_THE_AGENT)
        if calls and _place_of_missing_task(calls[0].messages()) is not None:
            notes.append(_NO_TASK)
        return Conversation(
            f"{name}/{self.sub_agent}" if self.sub_agent else name,
            self._requests(calls),
            tuple(each.format(agent=self.agent) for each in dict.fromkeys(notes)),
            totals=totals,
        )

    def _requests(self, calls: list[Call]) -> Iterator[Request]:
        stand_in = {"role": "user", "content": "task"}
        for call in calls:
            messages = call.messages()
            # Or the next user message would be protected in the task's place.
            if (place := _place_of_missing_task(messages)) is not None:
                messages.insert(place, stand_in)
            yield Request(
                wire=call.wire,
                messages=messages,
                body={**call.preamble, "model": call.model},
                reply=call.reply,
                recorded=_recorded(call, messages),
                as_sent=False,
                path=self.path,
            )


class Log(Protocol):
    """Takes the rows of one agent's log in order."""

    def add(self, row: Row) -> None:
        """One that is not in the agent's form raises what Python does for a wrong key or type."""

    def sessions(self) -> list[Session]:
        """All of them, once the last row is in."""


def mark_of(*facts: object) -> int:
    """For `Call.marks`, from what a copy keeps and no other call has."""
    return hash(repr(facts))


def _recorded(call: Call, messages: list[Message]) -> Recorded | None:
    tokens = call.tokens
    if tokens is None:
        return Recorded(messages=messages, prompt=0, output=call.output) if call.output else None
    return Recorded(
        messages=messages,
        prompt=tokens.prompt,
        output=tokens.output,
        cache_read=tokens.cache_read,
        cache_write=tokens.cache_write,
    )


def _has_shrunk(earlier: Call, later: Call) -> bool:
    """The provider counted far less, although by the log the history only grew."""
    if not (earlier.tokens and later.tokens and earlier.model == later.model):
        return False
    if later.tokens.prompt > earlier.tokens.prompt * 0.8:
        return False
    history = earlier.messages()
    return later.messages()[: len(history)] == history


def _place_of_missing_task(messages: list[Message]) -> int | None:
    """None if a user speaks before the model does."""
    for index, message in enumerate(messages):
        role = outline(message).role
        if role == "user":
            return None
        if role in ("assistant", "tool"):
            return index
    return len(messages)
