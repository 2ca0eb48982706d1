"""The services' answers in a replay: those that were recorded, and those that are bought."""

from __future__ import annotations

import functools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import (
    Context,
    ServiceAnswer,
    Settings,
    Usage,
    UsageError,
    Wire,
    jev,
    miner_model,
    terminal,
)
from soma_bench import options as core
from soma_bench.metering import JEV_WEIGHT
from soma_bench.miner_services import Asked, Rounds, Send, read_asked
from soma_bench.prices import Pricing
from soma_bench_lab._replay.sellers import JevSeller, ModelSeller, Purse
from soma_bench_lab._replay.shop import Body, Shop, answered, key_of
from soma_bench_lab._sources.conversations import Conversation

# The limits are applied anew, and so only what an endpoint did is replayed. An outage of the
# model is not, since it ended its attempt.
_REPLAYED_CODES = {
    jev.NAME: (None, "timeout", "upstream_error"),
    miner_model.NAME: (None, "too_long"),
}


def require_model(miner: str, needed: Collection[str], settings: Settings) -> None:
    """Refuse a miner that needs the model, if none is named."""
    if miner_model.NAME in needed and not settings[core.MINER_MODEL]:
        raise UsageError(f"The miner {miner} needs `services.model`, and {miner_model.NOT_CHOSEN}")


class Answers:
    """All that are known, by their request."""

    def __init__(self, recordings: Iterable[Path], context: Context, cleanup: ExitStack) -> None:
        self._known = answered(asked for path in recordings for asked in read_asked(path))
        self._settings = context.settings
        self._purse = Purse(context.settings)
        self._shops = {jev.NAME: Shop(JevSeller(context, self._purse, cleanup), context)}
        if context.settings[core.MINER_MODEL]:
            seller = ModelSeller(context, self._purse, cleanup)
            self._shops[miner_model.NAME] = Shop(seller, context)
        self._pricing = Pricing.of_miner(context.settings)

    def rounds_for(self, conversation: Conversation) -> Callable[..., Rounds]:
        """For one miner's pass. The conversation's own answers come first, errors included.

        A service may answer one request in two ways, and this lets a miner repeat its recorded run.
        """
        recording = conversation.service_calls
        own: defaultdict[str, deque[ServiceAnswer]] = defaultdict(deque)
        for asked in read_asked(recording) if recording else ():
            if asked.answer.code in _REPLAYED_CODES.get(asked.service, ()):
                own[key_of(asked.service, asked.model, asked.request)].append(asked.answer)

        def send(
            shop: Shop, wire: Wire | None, bodies: Sequence[Body], seconds: float
        ) -> list[ServiceAnswer]:
            keys = [shop.key_of(body) for body in bodies]
            found = [own[key].popleft() if own[key] else self._known.get(key) for key in keys]
            missing = [body for body, answer in zip(bodies, found, strict=True) if answer is None]
            new = iter(shop.get(missing, seconds, wire) if missing else ())
            shop.reused += len(bodies) - len(missing)
            return [self._priced(shop, answer or next(new)) for answer in found]

        def rounds(wire: Wire, note: Callable[[Asked], None]) -> Rounds:
            def checked(asked: Asked) -> None:
                require_model(
                    f"that was replayed on {conversation.id}", [asked.service], self._settings
                )
                note(asked)

            # Only a run's own recording shows which API the endpoint speaks.
            spoken = wire if recording else None
            senders: dict[str, Send] = {
                name: functools.partial(send, shop, spoken) for name, shop in self._shops.items()
            }
            return Rounds(senders, checked, self._clock)

        return rounds

    def notes(self) -> Iterator[str]:
        """Where the answers came from, in words."""
        jevs, models = self._shops[jev.NAME], self._shops.get(miner_model.NAME)
        if jevs.reused or jevs.bought or not models:
            yield (
                f"Of Jev's answers, {_origins(jevs)}. The savings count each as a run would pay "
                f"for it: its cost, and {JEV_WEIGHT} weighted tokens for each input token."
            )
        if models:
            yield (
                f"Of the answers of {self._pricing.model}, {_origins(models)}. The savings count "
                "the tokens and the cost of each. Where that is unknown, give "
                f"{core.MINER_PRICES.flag}."
            )

    def to_json(self) -> dict[str, Any]:
        """Where the answers came from, and what this replay itself has paid."""
        shops = self._shops.values()
        return {
            "reused": sum(shop.reused for shop in shops),
            "bought": sum(shop.bought for shop in shops),
            "spent": sum((shop.seller.paid for shop in shops), Usage()).cost,
        }

    def _priced(self, shop: Shop, answer: ServiceAnswer) -> ServiceAnswer:
        """The prices that this replay is given beat the cost in the model's recorded answer."""
        if (
            shop.seller.service != miner_model.NAME
            or not answer.response
            or not self._pricing.rates
        ):
            return answer
        cost = self._pricing.cost(miner_model.usage_of(answer).as_usage())
        usage = {**answer.response["usage"], "cost": cost}
        return evolve(answer, response={**answer.response, "usage": usage})

    def _clock(self) -> float:
        """For a miner's deadline, which stands still while the user decides."""
        return time.monotonic() - self._purse.seconds_asking


def _origins(shop: Shop) -> str:
    spent = terminal.cost(shop.seller.paid)
    return f"{shop.reused} were reused and {shop.bought} bought (cost {spent})"
