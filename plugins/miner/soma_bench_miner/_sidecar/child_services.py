"""The object that a miner gets as `services`. Like `child.py`, it needs only Python 3.8."""

from __future__ import annotations

import copy
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any


class ServiceError(Exception):
    """A call that got no answer. `code` says why."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(": ".join(filter(None, (code, message))))
        self.code = code
        self.message = message


class ServiceUnavailable(ServiceError):
    """The service is not on offer."""


class Services:
    """What is on offer during one call of the miner. `exchange` has a round of calls answered."""

    ServiceError = ServiceError
    ServiceUnavailable = ServiceUnavailable

    def __init__(self, offers: dict[str, Any], exchange: Callable[[list[Any]], list[Any]]) -> None:
        self._offers = offers
        self._exchange = exchange
        self._turn = threading.Lock()  # the miner's threads share one pipe
        self.jev = Jev(self)
        self.model = Model(self)

    def offers(self, name: str) -> bool:
        """Whether the service may be asked."""
        return name in self._offers

    def offer(self, name: str) -> dict[str, Any] | None:
        """Its limits, or None."""
        return copy.deepcopy(self._offers.get(name))

    def ask(self, service: str, op: str, requests: list[dict[str, Any]]) -> list[Any]:
        """Make one round. Each request gets its reply, or a `ServiceError`."""
        outcomes = [_unsendable(request) for request in requests]
        sendable = [index for index, error in enumerate(outcomes) if error is None]
        calls = [{"service": service, "op": op, "request": requests[index]} for index in sendable]
        with self._turn:
            # Even if only other services are on offer, since the run must learn of the need.
            answers = self._exchange(calls) if calls and self._offers else []
            if not self.offers(service):
                raise ServiceUnavailable("not_offered", f"{service} is not offered")
        for index in sendable:
            outcomes[index] = _outcome(answers.pop(0))
        return outcomes

    def withdraw(self) -> None:
        """The miner has returned. A thread that it left behind must not use the pipe."""
        with self._turn:
            self._offers = {}


class Jev:
    """The decision model."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def decide(self, state: Any, questions: Any, model: str | None = None) -> Any:
        """Jev's reply. Raises `ServiceError`."""
        return _only(self.decide_many([{"state": state, "questions": questions, "model": model}]))

    def decide_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Any]:
        """A reply or a `ServiceError` for each request. They are made at once, as one round."""
        default_model = (self._services.offer("jev") or {}).get("default_model", "jev-latest")
        bodies = [_body(request, default_model) for request in requests]
        return self._services.ask("jev", "decide", bodies)


class Model:
    """The model of `--miner-model`, which writes text."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def complete(
        self, messages: Any, *, max_tokens: int | None = None, temperature: float | None = None
    ) -> Any:
        """The reply's `text`, `finish_reason`, `model` and `usage`. Raises `ServiceError`."""
        request = {"messages": messages, "max_tokens": max_tokens, "temperature": temperature}
        return _only(self.complete_many([request]))

    def complete_many(self, requests: Iterable[Any]) -> list[Any]:
        """A reply or a `ServiceError` for each: `complete`'s arguments by name, or its messages."""
        bodies = [
            dict(each) if isinstance(each, Mapping) else {"messages": each} for each in requests
        ]
        return self._services.ask("model", "complete", bodies)


def _only(outcomes: list[Any]) -> Any:
    (outcome,) = outcomes
    if isinstance(outcome, ServiceError):
        raise outcome
    return outcome


def _body(request: object, default_model: str) -> dict[str, Any]:
    """What is no mapping has no state, and so gets the error for that."""
    fields = request if isinstance(request, Mapping) else {}
    return {
        "model": fields.get("model") or default_model,
        "state": fields.get("state"),
        "questions": fields.get("questions"),
    }


def _unsendable(request: dict[str, Any]) -> ServiceError | None:
    try:
        json.dumps(request, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        return ServiceError("invalid_request", f"the request is not JSON: {error}")
    return None


def _outcome(answer: dict[str, Any]) -> Any:
    if answer["code"]:
        return ServiceError(answer["code"], answer["message"])
    return answer["response"]
