"""The limits on what a miner may ask during one request of the agent's."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from soma_bench._errors import MinerError
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench.miner_services._records import Asked
from soma_bench.miner_services._rules import RULES

Json = dict[str, Any]
Send = Callable[[Sequence[Json], float], Sequence[ServiceAnswer]]
"""Answers each of some requests, within so many seconds."""

GRACE_SECONDS = 5.0
"""How long past a deadline a miner is still told that it has passed."""
_LAST_ROUND = 100
_TOO_FEW_SECONDS = 0.2


def not_offered(service: str) -> ServiceAnswer:
    """The answer to a call to a service that is not on offer."""
    return ServiceAnswer(code="not_offered", message=f"{service!r:.60} is not offered")


class Rounds:
    """`MinerServices` for one request, whose deadlines begin now. `note` is told of each call."""

    def __init__(
        self,
        senders: Mapping[str, Send],
        note: Callable[[Asked], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`senders` has the services that are on offer, by name."""
        self.offers = {name: RULES[name].offer for name in senders}
        self._senders = senders
        self._note = note
        self._clock = clock
        self._deadlines = {
            name: clock() + offer.get("deadline_ms", math.inf) / 1000
            for name, offer in self.offers.items()
        }
        self._round = 0
        self._rounds = Counter[str]()
        self._calls = Counter[str]()

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """Send the calls that are valid and within the limits, each service's at once."""
        self._round += 1
        if self._round > _LAST_ROUND:
            raise MinerError(f"still asked for services after {_LAST_ROUND} rounds")
        answers: dict[int, ServiceAnswer] = {}
        for service in dict.fromkeys(call.service for call in calls):
            own = {index: call for index, call in enumerate(calls) if call.service == service}
            answers |= self._ask_one(service, own)
        for index, call in enumerate(calls):
            self._note(Asked(call.service, self._round, _body_of(call), answers[index]))
        return [answers[index] for index in range(len(calls))]

    def _ask_one(self, service: str, calls: Mapping[int, ServiceCall]) -> dict[int, ServiceAnswer]:
        if service not in self.offers:
            return dict.fromkeys(calls, not_offered(service))
        began = self._clock()
        seconds = self._deadlines[service] - began
        if seconds < -GRACE_SECONDS:
            raise MinerError(f"still asked for services {GRACE_SECONDS:g} s past their deadline")

        answers: dict[int, ServiceAnswer] = {}
        admitted: dict[int, Json] = {}
        for index, call in calls.items():
            if flaw := _flaw(call):
                answers[index] = ServiceAnswer(code="invalid_request", message=flaw)
            elif limit := self._limit_reached(service, len(admitted), seconds):
                message = f"{limit} is {self.offers[service][limit]}"
                answers[index] = ServiceAnswer(code="budget_exhausted", message=message)
            else:
                admitted[index] = _body_of(call)
                self._calls[service] += 1
        self._rounds[service] += 1
        if admitted:
            sent = self._senders[service](list(admitted.values()), seconds)
            answers.update(zip(admitted, sent, strict=True))
        # A slow model must not use up the time that the miner has for Jev.
        for other in self._deadlines.keys() - {service}:
            self._deadlines[other] += self._clock() - began
        return answers

    def _limit_reached(self, service: str, in_this_round: int, seconds: float) -> str | None:
        for limit, used in (
            ("max_rounds", self._rounds[service]),
            ("max_calls", self._calls[service]),
            ("max_calls_per_round", in_this_round),
        ):
            if used >= self.offers[service].get(limit, math.inf):
                return limit
        return "deadline_ms" if seconds <= _TOO_FEW_SECONDS else None


def _body_of(call: ServiceCall) -> Json:
    rules = RULES.get(call.service)
    return rules.body_of(call.request) if rules else dict(call.request)


def _flaw(call: ServiceCall) -> str | None:
    rules, body = RULES[call.service], _body_of(call)
    if call.op not in rules.offer["ops"]:
        return f"there is no op {call.op!r}"
    if flaw := rules.flaw(body):
        return flaw
    # With the standard library's spacing and escapes, as the competition measures it.
    size, limit = len(json.dumps(body)), rules.offer["max_request_bytes"]
    if size > limit:
        return f"the request has {size:,} characters of JSON, and the limit is {limit:,}"
    return None
