"""One call of a served miner, whose questions go back to the HTTP caller to be answered."""

from __future__ import annotations

import queue
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from soma_bench import MinerError, ServiceAnswer, ServiceCall, jev
from soma_bench.miner_services import GRACE_SECONDS, not_offered

Json = dict[str, Any]
Reply = tuple[int, Json]
"""An HTTP status and body."""


class Turn:
    """The miner's thread asks it as `MinerServices`. It hands each reply to `answer`."""

    def __init__(self, offers: Mapping[str, Json], answer: Callable[[Reply], object]) -> None:
        self.id = uuid.uuid4().hex
        self.offers = offers
        self._answer = answer
        self._results = queue.SimpleQueue[list[ServiceAnswer] | None]()
        self._rounds = 0
        self._calls = 0
        self._awaited: list[str] = []
        self.is_abandoned = False
        usual = jev.OFFER["deadline_ms"]
        longest = max((each.get("deadline_ms") or usual for each in offers.values()), default=0)
        self._deadline = time.monotonic() + longest / 1000 + GRACE_SECONDS

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """Reply that these are pending, and wait for the caller to resume."""
        if self.is_abandoned:
            raise MinerError("still asked for services after their caller had gone")
        if any(call.service not in self.offers for call in calls):  # a round is of one service
            return [not_offered(call.service) for call in calls]
        self._rounds += 1
        self._awaited = [str(self._calls + number) for number in range(1, len(calls) + 1)]
        self._calls += len(calls)
        pending = [
            {"id": name, "service": call.service, "op": call.op, "request": call.request}
            for name, call in zip(self._awaited, calls, strict=True)
        ]
        self._answer(
            (200, {"pending": {"session": self.id, "round": self._rounds, "calls": pending}})
        )
        try:
            answers = self._results.get(timeout=max(self._deadline - time.monotonic(), 0.1))
        except queue.Empty:
            answers = None
        if answers is None:
            self.is_abandoned = True
            return [ServiceAnswer(code="timeout", message="no result came in time")] * len(calls)
        return answers

    def resume(self, results: object) -> None:
        """Let the miner go on. Raises `ValueError` unless these answer its last round."""
        if not (isinstance(results, list) and all(isinstance(each, dict) for each in results)):
            raise ValueError("results must be a list of objects")
        by_id = {str(each.get("id")): each for each in results}
        if not self._awaited or len(results) != len(by_id) or set(by_id) != set(self._awaited):
            raise ValueError(f"results must have exactly the ids {self._awaited}")
        awaited, self._awaited = self._awaited, []
        self._results.put([_answer_in(by_id[name]) for name in awaited])

    def abandon(self) -> None:
        """Nobody will resume it."""
        self._results.put(None)


def _answer_in(result: Json) -> ServiceAnswer:
    match result:
        case {"ok": True, "response": dict(response)}:
            return ServiceAnswer(response=response)
        case {"error": dict(error)}:
            code = str(error.get("code") or "upstream_error")
            return ServiceAnswer(code=code, message=str(error.get("message") or ""))
    return ServiceAnswer(code="invalid_result", message="it has neither a response nor an error")
