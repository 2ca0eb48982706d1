"""The event loop's way to an account, whose work may block."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from attrs import evolve

from soma_bench._model.findings import Failure
from soma_bench._proxy.account import Account
from soma_bench.recording import Call

T = TypeVar("T")

ABANDONED = "The attempt ended before the reply did."


class NotAdmitted(Exception):
    """The call goes no further than the proxy, and the attempt ends."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Bookkeeper:
    """Does an account's work in a thread of its own.

    That thread works in order, so a call is charged before the agent's next one is admitted.
    """

    def __init__(self, account: Account) -> None:
        self.account = account
        self._thread = ThreadPoolExecutor(1, "soma-account")

    def tell(self, work: Callable[[], object]) -> None:
        """Do it without waiting. If it fails, so does the attempt."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:  # noqa: BLE001 (spending that is not recorded must stop)
                self.account.halt(Failure.of(error, "run"))

        self._thread.submit(guarded)

    async def ask(self, question: Callable[[], T]) -> T:
        """Do it after all that was told, and give its answer."""
        return await asyncio.wrap_future(self._thread.submit(question))

    def ask_and_wait(self, question: Callable[[], T]) -> T:
        """Like `ask`, for any thread but the event loop's."""
        return self._thread.submit(question).result()

    async def admit(self, call: Call) -> None:
        """Open the call's account, which `Account.settle` must close, or raise `NotAdmitted`."""
        admission = self._thread.submit(self.account.admit)

        def withdraw() -> None:
            if admission.result() is None:
                self.account.settle(evolve(call, sent=None, error=ABANDONED), ())

        # If the attempt ends meanwhile, the admission may still succeed, and must then be closed.
        try:
            failure = await asyncio.shield(asyncio.wrap_future(admission))
        except asyncio.CancelledError:
            self.tell(withdraw)
            raise
        if failure:
            raise self.turn_away(call, failure)

    def turn_away(self, call: Call, failure: Failure) -> NotAdmitted:
        """Stop the attempt and record the call as unsent. Returns the exception to raise."""
        self.tell(lambda: self.account.halt(failure))
        self.tell(lambda: self.account.record_unsent(evolve(call, error=failure.message)))
        return NotAdmitted(failure)

    def close(self) -> None:
        """Finish all that was told."""
        self._thread.shutdown()
