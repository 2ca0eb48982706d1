"""A history in the form that a miner is shown, and the way back from its answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Protocol

from attrs import frozen

from soma_bench._errors import MinerError
from soma_bench._model.work import Message, Wire
from soma_bench._wires.origins import origins
from soma_bench._wires.parts import call_ids

_ROLES = ("system", "developer", "user", "assistant", "tool")


class View(Protocol):
    """One request's history as messages. A miner carries no key of ours through its edits."""

    @property
    def form(self) -> Wire:
        """The API whose form `messages` have."""

    @property
    def messages(self) -> list[Message]:
        """All of them, protected or not."""

    @property
    def places(self) -> Sequence[int]:
        """For each message, the index in the history of its first item."""

    @property
    def sealed(self) -> Set[int]:
        """The messages that only hold the place of an item. No miner may be shown them."""

    def restore(self, returned: list[Message], hidden: Set[int]) -> list[Message]:
        """The history that these messages stand for. Raises `Unsendable`.

        They include the very objects of `messages` at `hidden`, which the miner was not shown.
        """


@frozen
class NativeView:
    """The history as it is."""

    form: Wire
    messages: list[Message]
    sealed: Set[int] = frozenset()

    @property
    def places(self) -> Sequence[int]:
        return range(len(self.messages))

    def restore(self, returned: list[Message], hidden: Set[int]) -> list[Message]:
        return returned


class Unsendable(MinerError):
    """A message of the miner's cannot be put in the form of the provider's API."""

    def __init__(self, flaw: str) -> None:
        super().__init__(flaw)
        self.cause = f"made a bad message: one {flaw}"
        """Continues "The miner ..."."""

    def __str__(self) -> str:
        return f"The miner {self.cause}"


@frozen
class Traced:
    """A message that a miner returned, with what it was made from."""

    message: Message
    source: int | None
    """The index of the shown message. None if the miner wrote it."""
    kept_calls: dict[int, dict[int, Message]]
    """Its tool calls, by the shown message that had each and by their place there.

    Its source comes first, even with no call. A message that merges turns has more entries.
    """
    new_calls: list[Message]


def traced(shown: list[Message], returned: list[Message], hidden: Set[int]) -> list[Traced]:
    """What each returned Chat message was made from. No message or call is a source twice."""
    free: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for index, message in enumerate(shown):
        for position, call_id in enumerate(call_ids(message)):
            free[call_id].append((index, position))
    found = []
    for message, source in zip(returned, origins(shown, returned, hidden), strict=True):
        if source is None or message != shown[source]:
            _require_chat_form(message)
        kept: dict[int, dict[int, Message]] = {} if source is None else {source: {}}
        new = []
        calls = message.get("tool_calls") if message["role"] == "assistant" else None
        for call in calls or ():
            if not (places := free[call["id"]]):
                new.append(call)
                continue
            # Some providers give the calls of every turn the same ids.
            place = next((each for each in places if each[0] >= (source or 0)), places[0])
            places.remove(place)
            kept.setdefault(place[0], {})[place[1]] = call
        found.append(Traced(message, source, kept, new))
    return found


def _require_chat_form(message: Message) -> None:
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        raise Unsendable(f"has the role {role!r:.40}")
    if role == "tool" and not isinstance(message.get("tool_call_id"), str):
        raise Unsendable("is a tool result without a tool_call_id")
    if content is None and role != "assistant":
        raise Unsendable("has no content")
    if not isinstance(content, str | list | None):
        raise Unsendable(f"has content of type {type(content).__name__}, not text or parts")
    for part in content if isinstance(content, list) else ():
        if not isinstance(part, dict) or not isinstance(part.get("type"), str):
            raise Unsendable("has a content part with no type")
        if part["type"] == "text" and not isinstance(part.get("text"), str):
            raise Unsendable("has a text part with no text")
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise Unsendable("has tool_calls that is not a list of calls")
    for call in calls:
        match call:
            case {"id": str(), "function": {"name": str(), "arguments": str()}}:
                pass
            case _:
                raise Unsendable("has a tool call without an id, a name and arguments as text")
