"""Buying answers from each service, out of one budget that the user has agreed to."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from attrs import evolve

from soma_bench import (
    AttemptKey,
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
from soma_bench.miner_services import RULES
from soma_bench_lab._replay.shop import REMEDY, unrecorded

_BUDGET_IF_ASKED = 1.0


class Purse:
    """What a replay may spend, and what it has."""

    def __init__(self, settings: Settings) -> None:
        self.budget = settings[core.MAX_COST]
        self.spent = 0.0
        """With an upper bound for each call whose cost is unknown."""
        self.seconds_asking = 0.0

    @property
    def is_empty(self) -> bool:
        """Whether nothing more may be bought."""
        return self.budget is None or self.spent >= self.budget

    def require_money(self, service: str, url: str, price: str = "") -> None:
        """Ask the user, if no budget was given. `price` is a sentence to add to the question."""
        if self.budget is None:
            began = time.monotonic()
            self.budget = _BUDGET_IF_ASKED if _user_agrees(service, url, price) else None
            self.seconds_asking = time.monotonic() - began
        if self.budget is None:
            raise UsageError(f"{unrecorded(service)}, and a new one costs money.", remedy=REMEDY)
        if self.is_empty:
            cause = f"New answers have cost ${self.spent:.4f}, which is the limit."
            raise UsageError(cause, remedy=REMEDY)


def _user_agrees(service: str, url: str, price: str) -> bool:
    if not sys.stdin.isatty():
        return False
    terminal.say(
        f"Some questions to {RULES[service].title} have no recorded answer. Ask {url}, for up to "
        f"${_BUDGET_IF_ASKED:.2f}?{price} [y/N]"
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")


class JevSeller:
    """The `Seller` of Jev's answers."""

    service = jev.NAME
    model: str | None = None

    def __init__(self, context: Context, purse: Purse, cleanup: ExitStack) -> None:
        self.paid = Usage()
        self._context = context
        self._purse = purse
        self._cleanup = cleanup
        self._has_answered = False

    def url(self) -> str:
        return self._client.url

    def sell(self, bodies: list[Any], seconds: float, wire: Wire | None) -> list[ServiceAnswer]:
        jev.require_served(self._context.settings)
        price = f" It lists a million tokens at ${jev.PRICE_PER_MILLION}."
        self._purse.require_money(self.service, self.url(), price)
        answers = self._client.send(bodies, seconds)
        self._purse.spent += sum(map(jev.cost_bound, bodies, answers))
        self.paid = self.paid.with_cost_of(map(jev.usage_of, answers))
        self._has_answered |= any(answer.response for answer in answers)
        return answers

    def require_working(self, answers: Sequence[ServiceAnswer]) -> None:
        if self._client.refusal:
            raise UsageError(self._client.refusal)
        if not self._has_answered and all(map(jev.is_outage, answers)):
            raise UsageError(
                f"Jev gave no answer: {answers[0].message}",
                remedy="Check the endpoint and try again, or give --no-services.",
            )

    @functools.cached_property
    def _client(self) -> jev.Client:
        client = jev.Client(self._context.settings, self._context.stop)
        self._cleanup.callback(client.close)
        return client


class ModelSeller:
    """The `Seller` of the answers of `--miner-model`, and the `Ledger` of its calls."""

    service = miner_model.NAME

    def __init__(self, context: Context, purse: Purse, cleanup: ExitStack) -> None:
        self.model = context.settings[core.MINER_MODEL]
        self.paid = Usage()
        self._context = context
        self._purse = purse
        self._cleanup = cleanup

    def url(self) -> str:
        return miner_model.base_url(self._context.settings)

    def sell(self, bodies: list[Any], seconds: float, wire: Wire | None) -> list[ServiceAnswer]:
        self._purse.require_money(self.service, self.url())
        return self._client.send(bodies, wire)

    def require_working(self, answers: Sequence[ServiceAnswer]) -> None:
        failure = self._client.halted() or self._client.fault
        if failure and failure.kind == "budget":
            self._purse.require_money(self.service, self.url())
        if failure:
            raise UsageError(failure.message)

    def admit(self, key: AttemptKey) -> bool:
        return not self._purse.is_empty

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        self.paid += usage
        self._purse.spent += usage.known_cost + usage.estimated_cost

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        return None

    @functools.cached_property
    def _client(self) -> miner_model.Client:
        # Told of a budget, the meter gives a bound to each call that has no price.
        settings = self._context.settings.override(
            {core.MAX_COST: self._purse.budget, core.MAX_TOKENS: sys.maxsize}
        )
        context = evolve(self._context, settings=settings)
        return self._cleanup.enter_context(miner_model.open_alone(context, self))
