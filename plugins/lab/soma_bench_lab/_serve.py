"""`soma-bench miner serve`: a miner behind `POST /transform` and `GET /health`."""

from __future__ import annotations

import asyncio
import functools
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from soma_bench import (
    CompressorSession,
    ExitCode,
    InfrastructureError,
    MinerError,
    ModelRequest,
    Registry,
    Settings,
    UsageError,
    files,
    protection,
)
from soma_bench import options as core
from soma_bench.terminal import say
from soma_bench_lab import _options
from soma_bench_lab._context import lab_context
from soma_bench_lab._sources.conversations import wire_of
from soma_bench_miner import LOG_KEY

_HOST = "127.0.0.1"
_HEALTH = {
    "status": "ok",
    "compressor_loaded": True,
    "mutate_enabled": True,
    "mode": "transform-only",
}


def serve(registry: Registry, settings: Settings) -> int:
    """Answer requests with one session of the miner, until a signal ends it."""
    miner = registry.miner(settings[_options.FILE])
    with (
        lab_context(registry, settings) as context,
        ThreadPoolExecutor(1) as caller,  # calls come one at a time
        registry.compressors.chosen(settings).open(miner, context) as sidecar,
        sidecar.session(context.folder) as session,
    ):
        if log := session.metadata.get(LOG_KEY):
            say(f"The miner's log is {log}")
        service = _Service(session, caller, settings[core.PROTECT])
        return asyncio.run(_listen(service, miner.name, settings[_options.PORT]))


async def _listen(service: _Service, name: str, port: int) -> int:
    app = web.Application(client_max_size=files.MAX_RECORD_BYTES, middlewares=[_no_web_pages])
    app.add_routes([web.post("/transform", service.transform), web.get("/health", _health)])
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    endings = asyncio.Queue[ExitCode]()
    for number, code in ((signal.SIGINT, ExitCode.INTERRUPTED), (signal.SIGTERM, ExitCode.OK)):
        asyncio.get_running_loop().add_signal_handler(number, endings.put_nowait, code)
    try:
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error}. Use another --port."
            ) from None
        print(f"Serving {name} on http://{_HOST}:{runner.addresses[0][1]}", flush=True)
        return await endings.get()
    finally:
        await runner.cleanup()


@web.middleware
async def _no_web_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Loopback is within reach of any page in the user's browser, which names its origin."""
    if "Origin" in request.headers:
        return _json({"detail": "Requests from web pages are refused."}, 403)
    return await handler(request)


async def _health(request: web.Request) -> web.Response:
    return _json(_HEALTH)


class _Service:
    """Calls the miner in a thread, so that `/health` answers meanwhile."""

    def __init__(
        self, session: CompressorSession, caller: ThreadPoolExecutor, protect: str
    ) -> None:
        self._compress = functools.partial(protection.compress, session, rule=protect)
        self._caller = caller

    async def transform(self, request: web.Request) -> web.Response:
        """Answer with the payload as the provider should get it."""
        try:
            payload, asked = _parse(await request.read())
        except ValueError as error:
            return _json({"detail": f"Bad request: {error}"}, 422)
        try:
            loop = asyncio.get_running_loop()
            messages = await loop.run_in_executor(self._caller, self._compress, asked)
        except (MinerError, InfrastructureError) as error:
            say(str(error))
            return _json({"detail": str(error)}, 500)
        if messages != asked.messages:  # a payload without messages must not gain the field
            payload["messages"] = messages
        return _json({"payload": payload})


def _parse(content: bytes) -> tuple[dict[str, Any], ModelRequest]:
    body = files.loads(content)
    if not isinstance(body, dict) or not isinstance(body.get("payload"), dict):
        raise ValueError('expected {"path": ..., "payload": {...}}')
    payload = body["payload"]
    messages = payload.get("messages") or []
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError("payload.messages must be a list of objects")
    path = "/" + str(body.get("path") or "chat/completions").lstrip("/")
    return payload, ModelRequest(wire=wire_of([], {}, path=path), path=path, messages=messages)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=files.dumps(value), status=status, content_type="application/json")
