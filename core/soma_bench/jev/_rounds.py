"""The limits on what a miner may ask during one request of the agent's."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from soma_bench._errors import MinerError
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench.jev._records import Asked
from soma_bench.jev._rules import NAME, OFFER, Json, body_of, refusal

Send = Callable[[Sequence[Json], float], Sequence[ServiceAnswer]]
"""Answers each of some requests, within so many seconds."""

GRACE_SECONDS = 5.0
"""How long past the deadline a miner is still told that it has passed."""
_LAST_ROUND = 2 * OFFER["max_rounds"]
_TOO_FEW_SECONDS = 0.2


class Rounds:
    """`MinerServices` for one request, whose deadline begins now. `note` is told of each call."""

    offers: Mapping[str, Mapping[str, Any]] = {NAME: OFFER}

    def __init__(
        self,
        send: Send,
        note: Callable[[Asked], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._send = send
        self._note = note
        self._clock = clock
        self._deadline = clock() + OFFER["deadline_ms"] / 1000
        self._rounds = 0
        self._calls = 0

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """Send the calls that are valid and within the limits, all at once."""
        self._rounds += 1
        seconds = self._deadline - self._clock()
        if self._rounds > _LAST_ROUND:
            raise MinerError(f"still asked for services after {_LAST_ROUND} rounds")
        if seconds < -GRACE_SECONDS:
            raise MinerError(f"still asked for services {GRACE_SECONDS:g} s past their deadline")

        answers: dict[int, ServiceAnswer] = {}
        admitted: dict[int, Json] = {}
        for index, call in enumerate(calls):
            if refused := refusal(call) or self._exhausted(len(admitted), seconds):
                answers[index] = refused
            else:
                admitted[index] = body_of(call)
                self._calls += 1
        if admitted:
            answers.update(zip(admitted, self._send(list(admitted.values()), seconds), strict=True))
        for index, call in enumerate(calls):
            self._note(Asked(call.service, self._rounds, body_of(call), answers[index]))
        return [answers[index] for index in range(len(calls))]

    def _exhausted(self, in_this_round: int, seconds: float) -> ServiceAnswer | None:
        for limit, used in (
            ("max_rounds", self._rounds - 1),
            ("max_calls", self._calls),
            ("max_calls_per_round", in_this_round),
        ):
            if used >= OFFER[limit]:
                return ServiceAnswer(code="budget_exhausted", message=f"{limit} is {OFFER[limit]}")
        if seconds <= _TOO_FEW_SECONDS:
            message = f"deadline_ms is {OFFER['deadline_ms']}"
            return ServiceAnswer(code="budget_exhausted", message=message)
        return None
