"""Hiding instructions from any compressor, and putting them back."""

from __future__ import annotations

from attrs import evolve, frozen

from soma_bench._model.protocols import CompressorSession
from soma_bench._model.work import Message, ModelRequest
from soma_bench.messages import blocks, outline, result_ids

__all__ = ["Protection", "compress"]


def compress(session: CompressorSession, request: ModelRequest, rule: str) -> list[Message]:
    """The messages to send for a whole request, under a rule of `--protect`."""
    protection = Protection.of(request.messages, rule)
    return protection.restore(session.compress(protection.applied_to(request)))


@frozen
class _Hidden:
    index: int
    message: Message
    rides_with: str | None = None
    """Anthropic puts a user's words in the same message as tool results. If these were parted
    from such a message, the id of its first result."""


@frozen
class Protection:
    """A request's messages, parted into those that a compressor is shown and the rest."""

    rule: str
    original: list[Message]
    shown: list[Message]
    hidden: list[_Hidden]

    @classmethod
    def of(cls, messages: list[Message], rule: str) -> Protection:
        shown: list[Message] = []
        hidden: list[_Hidden] = []
        hide_user = rule != "none"
        for index, message in enumerate(messages):
            role = message.get("role")
            if rule != "none" and role in ("system", "developer"):
                hidden.append(_Hidden(index, message))
            elif role != "user" or not hide_user or _only_results(message):
                shown.append(message)
            else:
                hide_user = rule == "all-user"
                if ids := result_ids(message):
                    results, words = _part(message)
                    shown.append(results)
                    hidden.append(_Hidden(index, words, ids[0]))
                else:
                    hidden.append(_Hidden(index, message))
        return cls(rule, messages, shown, hidden)

    @property
    def places(self) -> list[int]:
        """The index in the request of each shown message."""
        gone = {each.index for each in self.hidden if each.rides_with is None}
        return [index for index in range(len(self.original)) if index not in gone]

    def applied_to(self, request: ModelRequest) -> ModelRequest:
        return evolve(request, messages=self.shown, restore=self.restore)

    def restore(self, returned: list[Message]) -> list[Message]:
        """The miner's messages, with the hidden ones back at their old indices.

        One that would land between a call and its result goes after the result.
        """
        if returned == self.shown:
            return list(self.original)
        messages = [each for each in map(self._permitted, returned) if each is not None]
        in_place = list(map(outline, messages)) == list(map(outline, self.shown))
        earliest = 0
        for hidden in self.hidden:
            index = _host(messages, hidden, earliest)
            if index is None:
                index = min(max(hidden.index, earliest), len(messages))
                while not in_place and 0 < index < len(messages) and result_ids(messages[index]):
                    index += 1
                messages.insert(index, hidden.message)
            else:
                content = messages[index]["content"] + hidden.message["content"]
                messages[index] = {**messages[index], "content": content}
            earliest = index + 1
        return messages

    def _permitted(self, message: Message) -> Message | None:
        """A miner cannot write in a role that is wholly hidden from it."""
        role = message.get("role")
        if self.rule != "none" and role in ("system", "developer"):
            return None
        if self.rule == "all-user" and role == "user" and not _only_results(message):
            return _part(message)[0] if result_ids(message) else None
        return message


def _only_results(message: Message) -> bool:
    return 0 < len(blocks(message, "tool_result")) == len(message["content"])


def _part(message: Message) -> tuple[Message, Message]:
    results = blocks(message, "tool_result")
    words = [block for block in message["content"] if block not in results]
    return {**message, "content": results}, {"role": "user", "content": words}


def _host(messages: list[Message], hidden: _Hidden, earliest: int) -> int | None:
    """Where the results that the hidden words came with are now. Ids may repeat."""
    if hidden.rides_with is None:
        return None
    hosts = [
        index
        for index in range(earliest, len(messages))
        if blocks(messages[index], "tool_result")
        and hidden.rides_with in result_ids(messages[index])
    ]
    return min(hosts, key=lambda index: abs(index - hidden.index), default=None)
