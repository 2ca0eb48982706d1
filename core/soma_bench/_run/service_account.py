"""One attempt's services: their calls are admitted, charged and recorded as the agent's own are."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve

from soma_bench import jev, miner_model, options
from soma_bench._errors import InfrastructureError
from soma_bench._model.findings import Failure
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench._model.stop import Stop
from soma_bench._model.usage import ModelUsage, ServiceUsage, Usage
from soma_bench._model.work import Context, Wire
from soma_bench._proxy.account import Account
from soma_bench._proxy.outcome import Outcome
from soma_bench.jev._rules import Json, may_be_billed_unseen
from soma_bench.layout import AttemptFolder
from soma_bench.miner_model._client import MeteredClient, open_client
from soma_bench.miner_services import Asked, Rounds, Send, Tally, append_asked, lacking
from soma_bench.recording import Call

if TYPE_CHECKING:
    from soma_bench._proxy.server import Proxy


class ServiceAccount:
    """The miner's thread asks through it, and the attempt's thread closes it."""

    def __init__(self, context: Context, account: Account, proxy: Proxy) -> None:
        self.tally = Tally()
        self.lacking = lacking(context.settings)
        self._account = account
        self._recording = AttemptFolder(account.folder).service_calls
        self._closing = Stop()
        self._jev = jev.Client(context.settings, self._closing)
        self._model_name = context.settings[options.MINER_MODEL]
        self._open_model = contextlib.ExitStack()
        self._model: MeteredClient | None = None
        if self._model_name:
            client = open_client(proxy, context, account)
            self._model = self._open_model.enter_context(client)
        self._asking = threading.Lock()
        self._unseen = 0
        self._stopped_by: Failure | None = None
        self._excuse: Failure | None = None
        """Why the miner is not to blame if it fails on the latest call."""

    def for_call(self, call: Call) -> Self:
        """Begin the limits anew, for this call of the agent's."""
        self._excuse = None
        senders: dict[str, Send] = {
            jev.NAME: self._ask_jev,
            miner_model.NAME: lambda bodies, seconds: self._ask_model(bodies, call.wire),
        }
        offered = {name: send for name, send in senders.items() if name not in self.lacking}
        self._rounds = Rounds(offered, functools.partial(self._note, call.number))
        return self

    @property
    def offers(self) -> Mapping[str, Mapping[str, Any]]:
        """As `MinerServices.offers`."""
        return self._rounds.offers

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """As `MinerServices.ask`."""
        with self._asking:  # so that no round is paid for and then left unrecorded
            if self._closing.is_set():
                raise InfrastructureError("The attempt has ended.", retryable=False)
            return self._rounds.ask(calls)

    def failure(self, *, miner_failed: bool) -> Failure | None:
        """Why the attempt cannot go on after the latest call, if that is no fault of the miner."""
        if self._jev.refusal:
            return Failure("infrastructure", "run", self._jev.refusal, fatal=True)
        if self._stopped_by:
            return self._stopped_by
        return self._excuse if miner_failed else None

    def close(self) -> None:
        """Cut off a round in progress, and wait until it is recorded."""
        self._closing.set()
        self._open_model.close()
        with self._asking:
            self._jev.close()

    # The rest of the public members are for the row, once it is closed.

    def models_outcome(self) -> Outcome:
        """Of the calls to the miner's model."""
        return self._model.outcome() if self._model else Outcome()

    def usage(self) -> dict[str, ServiceUsage]:
        """The model's is from the meter, which also saw the tries that the miner did not."""
        usage = dict(self.tally.by_service)
        if (metered := self.models_outcome().usage).calls:
            usage[miner_model.NAME] = ModelUsage.of(metered)
        return usage

    def warnings(self) -> Iterator[str]:
        """What went wrong, or is unknown."""
        for complaint in self.tally.complaints():
            yield f"The miner {complaint}"
        if self._unseen:
            yield f"{self._unseen} failed call(s) to Jev may be billed, and are in no figure."
        if self.tally.by_service.get(jev.NAME, ServiceUsage()).cost is None:
            yield "Jev reported no cost, so the arm's cost is unknown."
        yield from about_the_models_cost(self.models_outcome().usage)

    def _ask_jev(self, bodies: Sequence[Json], seconds: float) -> Sequence[ServiceAnswer]:
        self._stopped_by = self._stopped_by or self._account.admit_service()
        if self._stopped_by:
            refused = ServiceAnswer(code="budget_exhausted", message=self._stopped_by.message)
            return [refused] * len(bodies)
        answers = self._jev.send(bodies, seconds)
        self._account.charge_service(
            sum(map(_charge, bodies, answers), Usage()),
            tokens=sum(jev.usage_of(answer).input_tokens or 0 for answer in answers),
        )
        for answer in answers:
            self._unseen += may_be_billed_unseen(answer)
            if jev.is_outage(answer):
                message = f"The miner failed after Jev did: {answer.message}"
                self._excuse = Failure(
                    "infrastructure", "run", message, retryable=True, by_provider=True
                )
        return answers

    def _ask_model(self, bodies: Sequence[Json], wire: Wire) -> Sequence[ServiceAnswer]:
        assert self._model
        answers = self._model.send(bodies, wire)
        self._excuse = self._model.fault or self._excuse
        return answers

    def _note(self, number: int, asked: Asked) -> None:
        self.tally.add(asked)
        model = self._model_name if asked.service == miner_model.NAME else None
        append_asked(self._recording, [evolve(asked, model=model)], call=number)
        if cause := self.lacking.get(asked.service):  # every other attempt would ask too
            message = f"The miner called `services.{asked.service}`, and {cause}"
            self._stopped_by = Failure("infrastructure", "run", message, fatal=True)


def about_the_models_cost(metered: Usage) -> Iterator[str]:
    """A row's warning, if the cost of the calls to the miner's model is unknown."""
    if unknown := metered.unknown_calls:
        yield f"The miner's model gave no usage for {unknown} call(s), so its cost is unknown."
    elif metered.cost is None:
        flag = options.MINER_PRICES.flag
        yield f"The miner's model has no price, so the arm's cost is unknown. Give {flag}."


def _charge(body: Json, answer: ServiceAnswer) -> Usage:
    """Only money: Jev's tokens and calls stay out of the model's."""
    cost = jev.usage_of(answer).cost
    if cost is None or may_be_billed_unseen(answer):
        return Usage(cost=None, estimated_cost=jev.cost_bound(body, answer))
    return Usage(cost=cost, known_cost=cost)
