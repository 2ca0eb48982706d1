"""Calls from a node to the driver. The driver fetches them, so it needs no address of its own."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from soma_bench import AttemptKey, Usage

_LONGEST_POLL = 5.0


class Request(NamedTuple):
    """A call of the driver's `Ledger`, or a line for it to show."""

    number: int | None
    """None if no answer is wanted."""
    method: str
    arguments: tuple[Any, ...]


class RemoteLedger:
    """The node's `Ledger`. Like the driver's own, it returns once the entry is on disk."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._requests: list[Request] = []
        self._answers: dict[int, object] = {}
        self._abandoned = False

    def admit(self, key: AttemptKey) -> bool:
        return bool(self._ask("admit", key))

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        self._ask("charge", key, usage)

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        pinned = self._ask("pin", key, host)
        return pinned if isinstance(pinned, str) else None

    def notify(self, line: str) -> None:
        """Have the driver show a line. This does not wait."""
        with self._changed:
            self._requests.append(Request(None, "notify", (line,)))
            self._changed.notify_all()

    def exchange(self, answers: Mapping[int, object]) -> list[Request]:
        """Take the driver's answers, and wait a while for new requests."""
        with self._changed:
            self._answers.update(answers)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._requests or self._abandoned, _LONGEST_POLL)
            requests, self._requests = self._requests, []
            return requests

    def abandon(self) -> None:
        """Nobody keeps the account any more, so no call is admitted from now on."""
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()

    def _ask(self, method: str, *arguments: object) -> object:
        """Wait for the driver's answer, which is None if there is no driver any more."""
        with self._changed:
            number = next(self._numbers)
            self._requests.append(Request(number, method, arguments))
            self._changed.notify_all()
            self._changed.wait_for(lambda: number in self._answers or self._abandoned)
            answer = self._answers.pop(number, None)
        if isinstance(answer, Exception):
            raise answer
        return answer
