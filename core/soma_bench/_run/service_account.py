"""One attempt's calls to Jev: admitted, charged and recorded as the agent's own are."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from soma_bench import jev
from soma_bench._errors import InfrastructureError
from soma_bench._model.findings import Failure
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench._model.settings import Settings
from soma_bench._model.stop import Stop
from soma_bench._model.usage import Usage
from soma_bench._proxy.account import Account
from soma_bench.jev._rules import Json, may_be_billed_unseen
from soma_bench.layout import AttemptFolder


class ServiceAccount:
    """The miner's thread asks through it, and the attempt's thread closes it."""

    offers = jev.Rounds.offers

    def __init__(self, settings: Settings, account: Account, folder: AttemptFolder) -> None:
        self.tally = jev.Tally()
        self._account = account
        self._recording = folder.service_calls
        self._closing = Stop()
        self._client = jev.Client(settings, self._closing)
        self._asking = threading.Lock()
        self._unseen = 0
        self._stopped_by: Failure | None = None
        self._outage: str | None = None

    def for_call(self, number: int) -> Self:
        """Begin the limits anew, for the agent's call with this number."""
        self._outage = None
        self._rounds = jev.Rounds(self._send, functools.partial(self._note, number))
        return self

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """As `MinerServices.ask`."""
        with self._asking:  # so that no round is paid for and then left unrecorded
            if self._closing.is_set():
                raise InfrastructureError("The attempt has ended.", retryable=False)
            return self._rounds.ask(calls)

    def failure(self, *, miner_failed: bool) -> Failure | None:
        """Why the attempt cannot go on after the latest call, if that is no fault of the miner."""
        if self._client.refusal:
            return Failure("infrastructure", "run", self._client.refusal, fatal=True)
        if self._stopped_by:
            return self._stopped_by
        if miner_failed and self._outage:
            message = f"The miner failed after Jev did: {self._outage}"
            return Failure("infrastructure", "run", message, retryable=True, by_provider=True)
        return None

    def warnings(self) -> Iterator[str]:
        """For the row."""
        if self.tally.complaint:
            yield f"The miner {self.tally.complaint}"
        if self._unseen:
            yield f"{self._unseen} failed call(s) to Jev may be billed, and are in no figure."
        if self.tally.usage.cost is None:
            yield "Jev reported no cost, so the arm's cost is unknown."

    def close(self) -> None:
        """Cut off a round in progress, and wait until it is recorded."""
        self._closing.set()
        with self._asking:
            self._client.close()

    def _send(self, bodies: Sequence[Json], seconds: float) -> Sequence[ServiceAnswer]:
        self._stopped_by = self._stopped_by or self._account.admit_service()
        if self._stopped_by:
            refused = ServiceAnswer(code="budget_exhausted", message=self._stopped_by.message)
            return [refused] * len(bodies)
        answers = self._client.send(bodies, seconds)
        self._account.charge_service(
            sum(map(_charge, bodies, answers), Usage()),
            tokens=sum(jev.usage_of(answer).input_tokens for answer in answers),
        )
        for answer in answers:
            self._unseen += may_be_billed_unseen(answer)
            if jev.is_outage(answer):
                self._outage = answer.message
        return answers

    def _note(self, number: int, asked: jev.Asked) -> None:
        self.tally.add(asked)
        jev.append_asked(self._recording, [asked], call=number)


def _charge(body: Json, answer: ServiceAnswer) -> Usage:
    """Only money: Jev's tokens and calls stay out of the model's."""
    cost = jev.usage_of(answer).cost
    if cost is None or may_be_billed_unseen(answer):
        return Usage(cost=None, estimated_cost=jev.cost_bound(body, answer))
    return Usage(cost=cost, known_cost=cost)
