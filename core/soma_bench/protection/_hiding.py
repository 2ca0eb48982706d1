"""Hiding instructions from any compressor, and putting them back."""

from __future__ import annotations

from collections import deque
from collections.abc import Set

from attrs import frozen

from soma_bench._model.work import Message
from soma_bench._wires.parts import has_same_outline
from soma_bench.messages import blocks, result_ids
from soma_bench.messages._alignment import align

_SYSTEM_ROLES = ("system", "developer")


@frozen
class Hidden:
    """A message that the compressor is not shown, with its place in the request."""

    index: int
    follows: int
    """How many of the shown messages lie before it."""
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
    def of(
        cls,
        messages: list[Message],
        rule: str,
        *,
        task: Set[int] = frozenset(),
        sealed: Set[int] = frozenset(),
    ) -> Protection:
        """Part the messages under a rule of `--protect`.

        Those at `task` are hidden wherever the first user message is, and `sealed` ones always.
        """
        shown: list[Message] = []
        hidden: list[Hidden] = []
        protects = rule != "none"
        hides_next_user = True
        for index, message in enumerate(messages):
            if index in sealed or (protects and message.get("role") in _SYSTEM_ROLES):
                hidden.append(Hidden(index, len(shown), message))
            elif protects and (hides_next_user or index in task) and _has_users_words(message):
                hides_next_user = rule == "all-user"
                if ids := result_ids(message):
                    results, words = _part(message)
                    shown.append(results)
                    hidden.append(Hidden(index, len(shown), words, ids[0]))
                else:
                    hidden.append(Hidden(index, len(shown), message))
            else:
                shown.append(message)
        return cls(rule, messages, shown, hidden)

    @property
    def places(self) -> list[int]:
        """The index in the request of each shown message."""
        gone = {each.index for each in self.hidden if each.parted_from is None}
        return [index for index in range(len(self.original)) if index not in gone]

    def restore(self, returned: list[Message]) -> list[Message]:
        """The miner's messages, with each hidden one back after the message that it followed.

        If that is gone, it follows the last one before it that is left. So an old note never
        moves to the end, and a miner that only adds to its last answer keeps the prompt cache.
        """
        if returned == self.shown:
            return list(self.original)
        # With the roles that it was shown, only a user's words can be more than it may write.
        if self.rule != "all-user" and self._is_in_place(returned):
            return self._restored_in_place(returned)
        kept = [each for each in map(self._permitted, returned) if each is not None]
        if self._is_in_place(kept):
            return self._restored_in_place(kept)
        waiting = deque(self.hidden)
        messages: list[Message] = []
        for message, place in zip(kept, align(self.shown, kept), strict=True):
            while waiting and waiting[0].follows <= place:
                if messages and result_ids(message):
                    break  # it would part a call from its result
                _put_back(waiting.popleft(), messages)
            messages.append(message)
        for hidden in waiting:
            _put_back(hidden, messages)
        return messages

    def _is_in_place(self, messages: list[Message]) -> bool:
        if len(messages) != len(self.shown):
            return False
        pairs = zip(messages, self.shown, strict=True)
        return all(has_same_outline(new, old) for new, old in pairs if new is not old)

    def _restored_in_place(self, kept: list[Message]) -> list[Message]:
        """Every message has kept its place, so the hidden ones do, wherever the agent had them."""
        messages: list[Message] = []
        start = 0
        for hidden in self.hidden:
            messages += kept[start : hidden.follows]
            start = hidden.follows
            _put_back(hidden, messages)
        return messages + kept[start:]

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


def _put_back(hidden: Hidden, messages: list[Message]) -> None:
    """Append it. Words that came with tool results join those again, if they are still there."""
    last = messages[-1] if messages else {}
    if blocks(last, "tool_result") and hidden.parted_from in result_ids(last):
        messages[-1] = {**last, "content": last["content"] + hidden.message["content"]}
    else:
        messages.append(hidden.message)
