"""The calls of one attempt as the event loop sees them: their order, time and end."""

from __future__ import annotations

import asyncio
import contextlib
import time
from datetime import UTC, datetime
from typing import Any

from attrs import evolve

from soma_bench._model.stop import Stop
from soma_bench._providers.requests import Repair
from soma_bench._proxy.bodies import Bodies
from soma_bench._proxy.fallbacks import Fallbacks
from soma_bench._proxy.tally import Tally
from soma_bench._wires.api import Api, Json
from soma_bench.recording import Call

# A reply that outlives its agent is billed all the same, so its usage is worth a short wait.
_GRACE_SECONDS = 10.0


class LostTime:
    """The seconds in which some call was failing or waiting to be tried again."""

    def __init__(self) -> None:
        self._counted = (0.0, 0.0)  # one value, since the attempt's clock reads it from its thread

    def add(self, start: float, end: float) -> None:
        """Count a span of the monotonic clock. Its end may lie ahead, and overlaps count once."""
        seconds, until = self._counted
        self._counted = (seconds + max(0.0, end - max(start, until)), max(until, end))

    def so_far(self) -> float:
        """Without the part of a wait that is still to come."""
        seconds, until = self._counted
        return seconds - max(0.0, until - time.monotonic())


class Traffic:
    """One attempt's requests, and those of its calls that are open."""

    def __init__(self, miner_path: str | None, lost_time: LostTime) -> None:
        self.miner_path = miner_path
        self.requests = 0
        """How many the agent has made. The proxy's retries are not among them."""
        self.latest_answered = 0
        """The number of the latest of those that got a whole reply."""
        self.repairs: set[Repair] = set()
        """Those that changed a request which the provider took."""
        self.forwarded_counts = 0
        """Requests for a count of tokens that the provider answered."""
        self.estimated_counts = 0
        """Those that the proxy answered."""
        self.refused_routes = Tally()
        self.turned_away = Tally()
        """Requests that were past one of the `limits`, or could not be read."""
        self.open_calls: set[asyncio.Task[Any]] = set()
        self.bodies = Bodies()
        self.fallbacks = Fallbacks()
        self.lost_time = lost_time
        self.closing = asyncio.Event()
        self.closed_at: float | None = None
        self._calls = 0
        self._last_request: bytes | None = None

    def arrival(self, api: Api, body: Json, raw: bytes) -> Call:
        """The call for a new request of the agent's."""
        self.requests += 1
        repeated = raw == self._last_request
        self._last_request = raw
        self._calls += 1
        return Call(
            number=self._calls,
            wire=api.wire,
            path=self.miner_path or api.path,
            started=_now(),
            request=body,
            sent=body,
            repeated=repeated,
        )

    def note_answered(self, request_number: int) -> None:
        """Remember that this request got a whole reply."""
        self.latest_answered = max(self.latest_answered, request_number)

    def renumbered(self, call: Call) -> Call:
        """The same request as the next call, which begins now."""
        self._calls += 1
        return evolve(call, number=self._calls, started=_now())

    async def pause(self, seconds: float) -> None:
        """Wait before another try, but not past the attempt's end."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.closing.wait(), seconds)

    async def close(self, hurry: Stop, grace: float = _GRACE_SECONDS) -> None:
        """End the calls that are still open."""
        self.closed_at = self.closed_at or time.monotonic()
        self.closing.set()
        deadline = self.closed_at + grace
        while self.open_calls and time.monotonic() < deadline and not hurry.is_set():
            await asyncio.wait(self.open_calls, timeout=0.2)
        if late := set(self.open_calls):
            for call in late:
                call.cancel()
            await asyncio.wait(late)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
