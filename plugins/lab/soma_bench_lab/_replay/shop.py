"""Keeping the answers that a replay has bought, so that none is paid for twice."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from soma_bench import Context, ServiceAnswer, Usage, UsageError, Wire, files, host
from soma_bench.miner_services import RULES, Asked, append_asked, read_asked

Body = Mapping[str, Any]

REMEDY = (
    "Give --max-cost USD to pay for new answers, which are kept for later replays. "
    "Or give --no-services, which measures the miner without them."
)


class Seller(Protocol):
    """One service at its endpoint."""

    service: str
    model: str | None
    """As `Asked.model`."""
    paid: Usage

    def url(self) -> str:
        """Where it is asked. Raises `UsageError` if the settings do not say."""

    def sell(self, bodies: list[Any], seconds: float, wire: Wire | None) -> list[ServiceAnswer]:
        """Ask it, if the user has agreed to pay. `wire` is an API that the endpoint speaks."""

    def require_working(self, answers: Sequence[ServiceAnswer]) -> None:
        """Raise `UsageError` if the figures would be those of a miner without the service."""


class Shop:
    """Has one service's answers from earlier replays, and buys the rest."""

    def __init__(self, seller: Seller, context: Context) -> None:
        self.seller = seller
        self.reused = 0
        self.bought = 0
        self._context = context

    def key_of(self, body: Body) -> str:
        """What an answer to this request is kept under."""
        return key_of(self.seller.service, self.seller.model, body)

    def get(self, bodies: Sequence[Body], seconds: float, wire: Wire | None) -> list[ServiceAnswer]:
        """An answer for each."""
        keys = [self.key_of(body) for body in bodies]
        pairs = zip(keys, bodies, strict=True)
        wanted = {key: dict(body) for key, body in pairs if key not in self._kept}
        self.reused += len(bodies) - len(wanted)
        answers = self._buy(list(wanted.values()), seconds, wire) if wanted else []
        new = dict(zip(wanted, answers, strict=True))
        return [self._kept.get(key) or new[key] for key in keys]

    @functools.cached_property
    def _kept(self) -> dict[str, ServiceAnswer]:
        return answered(read_asked(self._file))

    @functools.cached_property
    def _file(self) -> Path:
        """One for each endpoint, or a test server's answers would pass for real ones."""
        try:
            url = self.seller.url()
        except UsageError as error:
            cause = f"{unrecorded(self.seller.service)}, and cannot be asked. {error}"
            raise UsageError(cause, remedy=REMEDY) from None
        name = hashlib.sha256(url.encode()).hexdigest()[:16]
        folder = host.data_dir(self._context.settings) / "service-answers"
        return folder / self.seller.service / f"{name}.jsonl"

    def _buy(self, bodies: list[Any], seconds: float, wire: Wire | None) -> list[ServiceAnswer]:
        seller = self.seller
        self._keep([])  # before any is paid for
        answers = seller.sell(bodies, seconds, wire)
        pairs = zip(bodies, answers, strict=True)
        asked = [Asked(seller.service, 1, body, answer, seller.model) for body, answer in pairs]
        self.bought += sum(1 for answer in answers if answer.response)
        self._kept.update(answered(asked))
        self._keep(asked)
        seller.require_working(answers)
        return answers

    def _keep(self, asked: Sequence[Asked]) -> None:
        try:
            append_asked(self._file, asked)
        except OSError as error:
            raise UsageError(
                f"Cannot save paid answers in {self._file}: {error.strerror}.",
                remedy="Set SOMA_BENCH_DATA_DIR to a folder that can be written.",
            ) from None


def unrecorded(service: str) -> str:
    """The start of a sentence about a request that would have to be bought."""
    return f"A question to {RULES[service].title} has no recorded answer"


def answered(calls: Iterable[Asked]) -> dict[str, ServiceAnswer]:
    """The replies among these calls, by `key_of`."""
    replied = (each for each in calls if each.answer.response)
    return {key_of(each.service, each.model, each.request): each.answer for each in replied}


def key_of(service: str, model: str | None, body: Body) -> str:
    """The same for requests that may share an answer."""
    return hashlib.sha256(files.dumps([service, model, body])).hexdigest()
