"""What the attempts on one machine learn of their endpoint, and so share."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque

from soma_bench._model.usage import CallFigures
from soma_bench._model.work import Wire
from soma_bench._providers.requests import Repair, known_repairs
from soma_bench._proxy.shaping import OutgoingRequest
from soma_bench._proxy.upstream import Upstream

# Seconds that other calls wait for the run's first reply, which may name the host to pin.
_WAIT_AT_A_ROUTER = 30.0
_WAIT_ELSEWHERE = 1.0
_ATTEMPTS_REMEMBERED = 5


class Endpoint:
    """One model at one address."""

    def __init__(self, upstream: Upstream) -> None:
        self.repairs = known_repairs(upstream.provider, upstream.model)
        """Those that every request gets from its first try."""
        self.host: str | None = None
        """The one that the run has pinned."""
        self.gives_counts: bool | None = None
        """Whether it counts a request's tokens. None until an agent has asked."""
        self.recent_attempts: deque[tuple[CallFigures, ...]] = deque(maxlen=_ATTEMPTS_REMEMBERED)
        """Neighbours for a call without usage, in an attempt that has none of its own."""
        self._accepted: dict[Wire, tuple[OutgoingRequest, frozenset[Repair]]] = {}
        """The latest request that it took on each API, with the repairs that this had."""
        self._helped_once: frozenset[Repair] = frozenset()
        self._first_reply: asyncio.Event | None = None
        self._longest_wait = _WAIT_AT_A_ROUTER if upstream.provider.routes else _WAIT_ELSEWHERE

    @property
    def has_answered(self) -> bool:
        """Whether it has accepted any call."""
        return bool(self._accepted)

    async def wait_for_first_reply(self) -> bool:
        """The first caller goes ahead, so that a run does not begin on several hosts at once.

        Returns whether this one had to wait.
        """
        if self._first_reply is None:
            self._first_reply = asyncio.Event()
            return False
        if self._first_reply.is_set():
            return False
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._first_reply.wait(), self._longest_wait)
        self._first_reply.set()
        return True

    def note_accepted(
        self, outgoing: OutgoingRequest, repairs: frozenset[Repair], guess: frozenset[Repair]
    ) -> None:
        """Keep the repairs of an accepted request for later ones.

        A guess must help twice to be kept, since the fault may just have passed.
        """
        self._accepted[outgoing.api.wire] = (outgoing, repairs)
        unproven = guess - self._helped_once
        self.repairs |= repairs - unproven
        self._helped_once |= guess
        if self._first_reply:
            self._first_reply.set()

    def may_need(
        self, repair: Repair, outgoing: OutgoingRequest, repairs: frozenset[Repair]
    ) -> bool:
        """Whether a repair could help: not if the endpoint has accepted what it would change."""
        if outgoing.api.wire in self._accepted:
            accepted, its_repairs = self._accepted[outgoing.api.wire]
            if accepted.is_changed_by(repair, its_repairs):
                return False
        return outgoing.is_changed_by(repair, repairs)
