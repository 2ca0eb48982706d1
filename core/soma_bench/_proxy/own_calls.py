"""Model calls that this program makes for a miner. They join a pipeline where an agent's would.

No miner's stage is in that pipeline, and it shares no thread with the agent's. So it never waits
for the agent's call that is waiting for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from aiohttp import web

from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.bookkeeper import ABANDONED
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.meter import metered
from soma_bench._proxy.outcome import Outcome
from soma_bench._proxy.pipeline import Pipeline
from soma_bench._proxy.reply import Reply
from soma_bench._wires.api import Api, Json
from soma_bench.recording import Call

# Calls that are under way when a budget runs out are paid for too, so there are only a few.
_MOST_AT_ONCE = 8
_ENDED = ProviderError(Meaning.UNUSABLE, ABANDONED)


class OwnCalls:
    """The way into a pipeline, for any thread but the event loop's."""

    def __init__(self, pipeline: Pipeline, loop: asyncio.AbstractEventLoop) -> None:
        self._pipeline = pipeline
        self._services = pipeline.services
        self._loop = loop
        self._places = asyncio.Semaphore(_MOST_AT_ONCE)

    @property
    def has_answered(self) -> bool:
        """Whether the model has answered any attempt on this machine."""
        return self._services.endpoint.has_answered

    def make(self, api: Api, bodies: Sequence[Json]) -> list[Call | ProviderError]:
        """Wait for each one's metered call, or its last error. They are all charged by then."""
        return asyncio.run_coroutine_threadsafe(self._make_all(api, bodies), self._loop).result()

    def outcome(self) -> Outcome:
        """As `Pipeline.outcome`."""
        return self._pipeline.outcome()

    async def _make_all(self, api: Api, bodies: Sequence[Json]) -> list[Call | ProviderError]:
        open_calls = self._pipeline.traffic.open_calls
        tasks = [asyncio.create_task(self._make(api, body)) for body in bodies]
        for task in tasks:
            open_calls.add(task)
            task.add_done_callback(open_calls.discard)
        await asyncio.wait(tasks)
        return [_ENDED if task.cancelled() else task.result() for task in tasks]

    async def _make(self, api: Api, body: Json) -> Call | ProviderError:
        async with self._places:
            if self._pipeline.traffic.closing.is_set():
                return _ENDED
            caller = _Caller(api)
            call = await self._pipeline.handle_own(caller, body)
            # In the account's thread, which by then has charged the call or noted its fault.
            return await self._services.books.ask(lambda: self._read(call, caller.ending))

    def _read(self, call: Call, ending: Reply | ProviderError) -> Call | ProviderError:
        if isinstance(ending, ProviderError):
            return ending
        provider = self._services.sender.upstream.provider
        return metered(call, ending, provider, self._services.books.account.pricing)


class _Caller(Downstream):
    """Stands in for the agent's end, and keeps how the call ended."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.query = {}
        self.headers = dict(api.required_headers)
        self.ending: Reply | ProviderError = _ENDED

    @property
    def has_seen_reply(self) -> bool:
        return False

    @property
    def has_hung_up(self) -> bool:
        return False

    def hold(self, chunk: bytes) -> None:
        """The `Reply` has it all."""

    async def release(self) -> None:
        """Nobody reads a reply before its end."""

    async def answer(self, reply: Reply) -> web.StreamResponse:
        return self._end(reply)

    async def pass_error(self, error: ProviderError, reply: Reply) -> web.StreamResponse:
        return self._end(error)

    async def refuse(self, status: int, message: str) -> web.StreamResponse:
        return self._end(ProviderError(Meaning.UNUSABLE, message))

    async def refuse_as_too_long(self, reason: str) -> web.StreamResponse:
        return self._end(ProviderError(Meaning.OVERFLOW, reason))

    def _end(self, ending: Reply | ProviderError) -> web.StreamResponse:
        self.ending = ending
        return web.Response()
