"""Hiding instructions from any compressor, and putting them back."""

from __future__ import annotations

from attrs import evolve, frozen

from soma_bench._model.protocols import CompressorSession
from soma_bench._model.work import Message, ModelRequest
from soma_bench.messages import blocks, outline, result_ids

__all__ = ["Hidden", "Protection", "compress"]

_SYSTEM_ROLES = ("system", "developer")


def compress(session: CompressorSession, request: ModelRequest, rule: str) -> list[Message]:
    """The messages to send for a whole request, under a rule of `--protect`."""
    protection = Protection.of(request.messages, rule)
    return protection.restore(session.compress(protection.applied_to(request)))


@frozen
class Hidden:
    """A message that the compressor is not shown, with its place in the request."""

    index: int
    message: Message
    parted_from: str | None = None
    """Anthropic puts a user's words in the same message as tool results. If these were parted
    from such a message, the id of its first result."""


@frozen
class Protection:
    """A request's messages, parted into those that a compressor is shown and the rest."""

    rule: str
    original: list[Message]
    shown: list[Message]
    hidden: list[Hidden]

    @classmethod
    def of(cls, messages: list[Message], rule: str) -> Protection:
        """Part the messages under a rule of `--protect`."""
        if rule == "none":
            return cls(rule, messages, list(messages), [])
        shown: list[Message] = []
        hidden: list[Hidden] = []
        hides_next_user = True
        for index, message in enumerate(messages):
            if message.get("role") in _SYSTEM_ROLES:
                hidden.append(Hidden(index, message))
            elif hides_next_user and _has_users_words(message):
                hides_next_user = rule == "all-user"
                if ids := result_ids(message):
                    results, words = _part(message)
                    shown.append(results)
                    hidden.append(Hidden(index, words, ids[0]))
                else:
                    hidden.append(Hidden(index, message))
            else:
                shown.append(message)
        return cls(rule, messages, shown, hidden)

    @property
    def places(self) -> list[int]:
        """The index in the request of each shown message."""
        gone = {each.index for each in self.hidden if each.parted_from is None}
        return [index for index in range(len(self.original)) if index not in gone]

    def applied_to(self, request: ModelRequest) -> ModelRequest:
        """The request as a compressor is shown it."""
        return evolve(request, messages=self.shown, restore=self.restore)

    def restore(self, returned: list[Message]) -> list[Message]:
        """The miner's messages, with the hidden ones back at their old indices.

        One that would land between a call and its result goes after the result.
        """
        if returned == self.shown:
            return list(self.original)
        messages = [each for each in map(self._permitted, returned) if each is not None]
        # If every message has kept its place, so do the hidden ones, wherever the agent had them.
        in_place = list(map(outline, messages)) == list(map(outline, self.shown))
        earliest = 0
        for hidden in self.hidden:
            index = _place_of_results(messages, hidden, earliest)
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
        if self.rule != "none" and message.get("role") in _SYSTEM_ROLES:
            return None
        if self.rule != "all-user" or not _has_users_words(message):
            return message
        if not result_ids(message):
            return None
        results, _ = _part(message)
        return results


def _has_users_words(message: Message) -> bool:
    """Anthropic's tool results are `user` messages too, but no user wrote them."""
    if message.get("role") != "user":
        return False
    results = blocks(message, "tool_result")
    return not results or len(results) < len(message["content"])


def _part(message: Message) -> tuple[Message, Message]:
    """A message with only the tool results, and one with the rest."""
    results = blocks(message, "tool_result")
    words = [block for block in message["content"] if block not in results]
    return {**message, "content": results}, {"role": "user", "content": words}


def _place_of_results(messages: list[Message], hidden: Hidden, earliest: int) -> int | None:
    """Where the results that the hidden words came with are now. Ids may repeat."""
    if hidden.parted_from is None:
        return None
    places = [
        index
        for index in range(earliest, len(messages))
        if blocks(messages[index], "tool_result")
        and hidden.parted_from in result_ids(messages[index])
    ]
    return min(places, key=lambda index: abs(index - hidden.index), default=None)
