"""Whether a miner's answer depends on more than the messages that it is given."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from attrs import frozen

from soma_bench import Message
from soma_bench.changes import Numbering
from soma_bench.messages import shared_prefix
from soma_bench_lab._check import contract
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._sources.conversations import Request
from soma_bench_miner import CheckedSession, MinerFault

Ask = Callable[[CheckedSession, Request], list[Message]]

# A counter may act only once a conversation is longer than those that are checked.
_CALLS_OF_A_LONG_RUN = 100
_MOST_SECONDS = 2
_EARLY_CALL = 4  # it is quick to ask for, and has some output

_ADVICE = (
    "when it was asked out of turn, so it relies on a call counter or other state. Retries, "
    "sub-agents and compaction do the same. Decide from the messages alone, and use globals only "
    "as a cache"
)


@frozen
class _Answered:
    call: int
    request: Request
    sent: list[Message]


class StateProbe:
    """Keeps a few of one conversation's answers, to ask for them again."""

    def __init__(self) -> None:
        self._early: _Answered | None = None
        self._last: _Answered | None = None
        self._first_changed: _Answered | None = None
        self._last_changed: _Answered | None = None

    @property
    def saw_a_change(self) -> bool:
        """Whether the miner changed any call."""
        return self._first_changed is not None

    def note(self, call: int, request: Request, sent: list[Message]) -> None:
        """What the miner sent when it was asked in order."""
        self._last = _Answered(call, request, sent)
        if call <= _EARLY_CALL:
            self._early = self._last
        if sent != request.messages:
            self._first_changed = self._first_changed or self._last
            self._last_changed = self._last

    def finding(self, session: CheckedSession, ask: Ask, *, at_length: bool) -> Finding | None:
        """Begins the session again, and asks for the latest call first and for each twice.

        `at_length` goes on to as many calls as a long run has.
        """
        call = None
        try:
            session.start()
            for answered in self._to_ask_again(at_length):
                call = answered.call
                if (sent := ask(session, answered.request)) != answered.sent:
                    return _of_other_answer(answered, sent)
        except MinerFault as fault:
            cause = f"failed on the same messages {_ADVICE}"
            return Finding(
                rule="state", severity="warning", cause=cause, call=call, excerpt=fault.cause
            )
        return None

    def _to_ask_again(self, at_length: bool) -> Iterator[_Answered]:
        kept = (self._last, self._last_changed, self._first_changed)
        for answered in {each.call: each for each in kept if each}.values():
            yield from (answered, answered)
        if at_length and self._early and self._last:
            deadline = time.monotonic() + _MOST_SECONDS
            for _ in range(_CALLS_OF_A_LONG_RUN):
                if time.monotonic() < deadline:
                    yield self._early
            yield self._last


def _of_other_answer(answered: _Answered, second: list[Message]) -> Finding:
    first = answered.sent
    index = shared_prefix(first, second, exact=True)
    return Finding(
        rule="state",
        severity="warning",
        cause=f"gave another answer to the same messages {_ADVICE}",
        call=answered.call,
        message=Numbering().of_sent(answered.request.messages, first, index),
        excerpt=contract.difference(first, second, index),
    )
