"""What each end of a forwarder saw, and how to tell that the two saw the same call.

A forwarder need not pass on any header, so this goes by what requests and replies say.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import json
from collections.abc import Hashable

from attrs import define, field, frozen

from soma_bench._model.usage import Usage
from soma_bench._model.work import Message
from soma_bench._proxy.outcome import ProviderFault
from soma_bench.files import loads
from soma_bench.messages import as_chat
from soma_bench.recording import Call


class Match(enum.IntEnum):
    """How sure it is that the agent's answer was made from one of the model's replies."""

    NONE = 0
    EDITED = 1
    SAME_WORDS = 2
    SAME_ID = 3


@frozen
class Said:
    """A reply, in a form that a change of API or of streaming leaves alone."""

    id: object
    text: str
    tool_calls: tuple[tuple[str, str], ...]
    call_ids: frozenset[str]

    @classmethod
    def in_reply_to(cls, call: Call) -> Said:
        """Of the call's reply."""
        reply: Message = call.reply or {}
        tool_calls = reply.get("tool_calls", ())
        functions = [each["function"] for each in tool_calls]
        return cls(
            id=call.provider.get("id"),
            text=(reply.get("content") or "").strip(),
            tool_calls=tuple((each["name"], _in_one_form(each["arguments"])) for each in functions),
            call_ids=frozenset(each["id"] for each in tool_calls if each["id"]),
        )

    @property
    def words(self) -> Hashable:
        """All of it but the ids."""
        return self.text, self.tool_calls

    def match(self, other: Said) -> Match:
        """How far the two are one reply."""
        if self.id and self.id == other.id:
            return Match.SAME_ID
        if self.words == other.words:
            return Match.SAME_WORDS
        if self.call_ids & other.call_ids or _is_edit(self.text, other.text):
            return Match.EDITED
        return Match.NONE


@define(eq=False, slots=False)
class Request:
    """A request at either end, translated if the arm's calls are."""

    call: Call

    @functools.cached_property
    def chat(self) -> list[Message]:
        """Its history, in one form for all APIs."""
        return as_chat(self.call.wire, self.call.request)

    @functools.cached_property
    def digest(self) -> int:
        """Equal for requests with the same history."""
        return hash(repr(self.chat))

    def likeness(self, other: Request) -> float:
        """From 0 to 1, the share of texts and tool call ids that both have."""
        either = self._traits | other._traits
        return len(self._traits & other._traits) / len(either) if either else 0.0

    def continues(self, other: Request) -> bool:
        """Whether it has all of the other's history, and more."""
        length = len(other.chat)
        return 0 < length < len(self.chat) and self.chat[:length] == other.chat

    @functools.cached_property
    def _traits(self) -> set[Hashable]:
        traits: set[Hashable] = set()
        for message in self.chat:
            traits.add((message["role"], message["content"]))
            traits.update(each["id"] for each in message.get("tool_calls", ()))
        return traits


@define(eq=False, slots=False)
class Forwarded(Request):
    """A request that reached the meter."""

    meant_for: Asked | None = None
    """The likeliest of the agent's requests that were open when it came."""
    tries: list[Call] = field(factory=list)
    fault: ProviderFault | None = None
    has_ended: bool = False
    is_recorded: bool = False

    @property
    def last_try(self) -> Call | None:
        """The one whose ending the forwarder was told."""
        return next((each for each in reversed(self.tries) if not each.control), None)

    @property
    def has_failed(self) -> bool:
        """Whether it has ended without a good reply."""
        return self.has_ended and (self.last_try is None or self.last_try.error is not None)

    def match(self, asked: Asked, answer: Said) -> Match:
        """How sure it is that the agent's request got its answer from this one."""
        if self.last_try is None or not self.last_try.usage.calls:
            return Match.NONE
        found = Said.in_reply_to(self.last_try).match(answer)
        if found is Match.NONE and asked.ending and asked.ending.reports(self.last_try.usage):
            found = Match.EDITED
        # A few words in common are chance, unless the requests have something in common too.
        if found is Match.EDITED and not self.likeness(asked):
            return Match.NONE
        return found


@define(eq=False, slots=False)
class Asked(Request):
    """A request of the agent's."""

    meanwhile: list[Forwarded] = field(factory=list)
    """Those that reached the meter while the forwarder had this one."""
    gave_up_on: list[Forwarded] = field(factory=list)
    """Those among them that were still open when the forwarder failed."""
    sent_directly: Forwarded | None = None
    """The same request, sent past a forwarder that had failed."""
    ending: Ending | None = None

    @property
    def its_own(self) -> list[Forwarded]:
        """Those at the meter that seemed to be meant for it."""
        return [each for each in self.meanwhile if each.meant_for is self]


@frozen(kw_only=True)
class Ending:
    """What became of a request of the agent's."""

    answer: Call
    """With what the agent got as its `reply`, or else an `error`."""
    seconds: float = 0.0
    """The forwarder's own, in which it was not waiting for the meter."""
    forwarders_fault: str | None = None
    is_outdated: bool = False
    """The agent has hung up, and has since had another request answered."""
    reported: Usage | None = None
    """The tokens that the answer itself says were used."""

    def reports(self, metered: Usage) -> bool:
        """A forwarder that rewrites a reply's words and ids mostly leaves its counts alone."""
        total = metered.total_tokens
        return bool(total and self.reported and self.reported.total_tokens == total)


def _is_edit(one: str, other: str) -> bool:
    """Whether one text holds the other, or at least half of all their words are in both."""
    shorter, longer = sorted((one, other), key=len)
    if not shorter:
        return False
    few, many = (set(text.casefold().split()) for text in (shorter, longer))
    return shorter in longer or 2 * len(few & many) >= len(few | many)


def _in_one_form(arguments: str) -> str:
    with contextlib.suppress(ValueError):
        return json.dumps(loads(arguments), sort_keys=True)
    return arguments
