"""The one rule for when a compressor breaks the prompt cache."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from attrs import field, frozen

from soma_bench._model.work import Message
from soma_bench.messages import shared_prefix

# An agent and its sub-agents interleave their conversations.
_CONVERSATIONS_FOLLOWED = 8


@frozen
class PrefixBreak:
    """Where a call stops repeating the prompt that the provider has cached."""

    message: int
    """The first sent message, from 0, that is not what the earlier call sent there."""
    earlier: Sequence[Message] = field(repr=False)
    """What that earlier call sent."""
    earlier_asked: Sequence[Message] = field(repr=False)
    """What the agent had asked for there."""
    asked: Sequence[Message] = field(repr=False)
    sent: Sequence[Message] = field(repr=False)


class PrefixTracker:
    """Follows one attempt's calls, each as the agent asked for it and as it was sent.

    A call breaks the prefix if it keeps less of the earlier call that it continues than the
    agent did. What the agent itself replaces, such as a closing note, is no break.
    """

    def __init__(self) -> None:
        self._recent: deque[tuple[Sequence[Message], Sequence[Message]]] = deque(
            maxlen=_CONVERSATIONS_FOLLOWED
        )

    def follow(self, asked: Sequence[Message], sent: Sequence[Message]) -> PrefixBreak | None:
        """Note the next call, and say where it breaks the prefix if it does."""
        found = self._compare_with_earlier(asked, sent)
        self._recent.append((asked, sent))
        return found

    def _compare_with_earlier(
        self, asked: Sequence[Message], sent: Sequence[Message]
    ) -> PrefixBreak | None:
        if not self._recent:
            return None
        # The call that this one continues shares most with it, and is the latest that does.
        kept, index = max(
            (shared_prefix(earlier, asked), index)
            for index, (earlier, _) in enumerate(self._recent)
        )
        earlier_asked, earlier_sent = self._recent[index]
        replaced = len(earlier_asked) - kept
        if replaced > kept:  # another conversation, or the agent's own summary
            return None
        if replaced < kept:  # this call now stands for that conversation
            del self._recent[index]
        shared = shared_prefix(earlier_sent, sent)
        if len(earlier_sent) - shared > replaced:
            return PrefixBreak(shared, earlier_sent, earlier_asked, asked, sent)
        return None
