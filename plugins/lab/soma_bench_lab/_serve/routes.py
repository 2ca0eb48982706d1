"""`POST /transform` and `POST /transform/resume`."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from attrs import evolve

from soma_bench import (
    CompressorSession,
    Context,
    InfrastructureError,
    MinerError,
    Sidecar,
    asks_for_services,
    files,
    protection,
)
from soma_bench import options as core
from soma_bench.messages import with_messages
from soma_bench.terminal import say
from soma_bench_lab._serve.parsing import Transform, parse
from soma_bench_lab._serve.turn import Reply, Turn

_MOST_OPEN_TURNS = 16


class Routes:
    """Calls the miner in threads, so that the server answers meanwhile."""

    def __init__(self, sidecar: Sidecar, session: CompressorSession, context: Context) -> None:
        self._sidecar = sidecar
        self._session = session
        self._context = context
        self._protect = context.settings[core.PROTECT]
        self._view = context.settings[core.MINER_VIEW]
        self._threads = ThreadPoolExecutor(_MOST_OPEN_TURNS)
        self._session_in_use = threading.Lock()
        self._at_work = asyncio.Lock()
        self._open: dict[str, tuple[Turn, asyncio.Queue[Reply]]] = {}
        self._should_warn = asks_for_services(sidecar)

    async def transform(self, request: web.Request) -> web.Response:
        """Answer with the payload as the provider should get it, or with the miner's questions."""
        try:
            asked = parse(await request.read(), self._protect)
        except ValueError as error:
            return json_response(422, {"detail": f"Bad request: {error}"})
        if self._should_warn and not asked.offers:
            self._should_warn = False
            self._context.warn("The miner declares `services`, and a request offered none.")
        loop, replies = asyncio.get_running_loop(), asyncio.Queue[Reply]()

        def answer(reply: Reply) -> None:
            loop.call_soon_threadsafe(replies.put_nowait, reply)

        def finish(work: asyncio.Future[Reply]) -> None:
            del self._open[turn.id]
            error = work.exception()
            replies.put_nowait((500, {"detail": repr(error)}) if error else work.result())

        async with self._at_work:
            if len(self._open) >= _MOST_OPEN_TURNS:
                detail = (
                    f"The limit is {_MOST_OPEN_TURNS} sessions that wait to be resumed. Resume one."
                )
                return json_response(429, {"detail": detail})
            turn = Turn(asked.offers, answer)
            self._open[turn.id] = (turn, replies)
            loop.run_in_executor(self._threads, self._call, asked, turn).add_done_callback(finish)
            return json_response(*await replies.get())

    async def resume(self, request: web.Request) -> web.Response:
        """Hand the miner its answers, and answer as `transform` does."""
        try:
            body = files.loads(await request.read())
            if not (isinstance(body, dict) and isinstance(body.get("session"), str)):
                raise ValueError('expected {"session": ..., "results": [...]}')
        except ValueError as error:
            return json_response(422, {"detail": f"Bad request: {error}"})
        async with self._at_work:
            turn, replies = self._open.get(body["session"], (None, None))
            if turn is None or replies is None or turn.is_abandoned:
                return json_response(404, {"detail": "The session is unknown, or has ended."})
            try:
                turn.resume(body.get("results"))
            except ValueError as error:
                return json_response(400, {"detail": f"Bad request: {error}"})
            return json_response(*await replies.get())

    async def close(self) -> None:
        """End the calls that wait to be resumed."""
        for turn, _ in self._open.values():
            turn.abandon()
        await asyncio.to_thread(self._threads.shutdown)

    def _call(self, asked: Transform, turn: Turn) -> Reply:
        request = evolve(asked.request, services=turn)
        try:
            with self._free_session(turn) as session:
                messages = protection.compress(session, request, self._protect, self._view)
        except (MinerError, InfrastructureError) as error:
            say(str(error))
            return 500, {"detail": str(error)}
        if messages == request.messages:  # a payload without messages must not gain the field
            return 200, {"payload": asked.payload}
        return 200, {"payload": with_messages(request.wire, asked.payload, messages)}

    @contextlib.contextmanager
    def _free_session(self, turn: Turn) -> Iterator[CompressorSession]:
        """The miner's one session is in use only while it waits for a caller, who may be gone."""
        if self._session_in_use.acquire(blocking=False):
            try:
                yield self._session
            finally:
                self._session_in_use.release()
        else:
            say("The miner is waiting to be resumed, so a fresh copy takes this request.")
            with self._sidecar.session(self._context.folder / turn.id) as session:
                yield session


def json_response(status: int, value: object) -> web.Response:
    """With JSON as it came, whatever is in it."""
    return web.Response(body=files.dumps(value), status=status, content_type="application/json")
