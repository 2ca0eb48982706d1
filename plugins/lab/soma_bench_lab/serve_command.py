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
from soma_bench_lab import options
from soma_bench_lab.bench import lab_context, notify, printable

_HOST = "127.0.0.1"
_HEALTH = {
    "status": "ok",
    "compressor_loaded": True,
    "mutate_enabled": True,
    "mode": "transform-only",
}


def run(registry: Registry, settings: Settings) -> int:
    miner = registry.miner(settings[options.FILE])
    with (
        lab_context(registry, settings) as context,
        ThreadPoolExecutor(1) as caller,  # calls come one at a time
        registry.compressors.chosen(settings).open(miner, context) as sidecar,
        sidecar.session(context.folder) as session,
    ):
        if log := session.metadata.get("compression-service_log"):
            notify(f"The miner's log is {log}")
        service = _Service(session, caller, settings[core.PROTECT])
        return asyncio.run(_serve(service, miner.name, settings[options.PORT]))


async def _serve(service: _Service, name: str, port: int) -> int:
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
    def __init__(
        self, session: CompressorSession, caller: ThreadPoolExecutor, protect: str
    ) -> None:
        self._compress = functools.partial(protection.compress, session, rule=protect)
        self._caller = caller

    async def transform(self, request: web.Request) -> web.Response:
        try:
            payload, asked = _parse(await request.read())
        except ValueError as error:
            return _json({"detail": f"Bad request: {error}"}, 422)
        try:
            loop = asyncio.get_running_loop()
            messages = await loop.run_in_executor(self._caller, self._compress, asked)
        except (MinerError, InfrastructureError) as error:
            notify(printable(str(error)))
            return _json({"detail": str(error)}, 500)
        unchanged = messages == asked.messages
        return _json({"payload": payload if unchanged else {**payload, "messages": messages}})


def _parse(content: bytes) -> tuple[dict[str, Any], ModelRequest]:
    body = files.loads(content)
    payload = body.get("payload") if isinstance(body, dict) else None
    if not isinstance(payload, dict):
        raise ValueError('expected {"path": ..., "payload": {...}}')
    messages = payload.get("messages") or []
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError("payload.messages must be a list of objects")
    path = "/" + str(body.get("path") or "chat/completions").lstrip("/")
    anthropic = path.endswith("/messages")
    asked = ModelRequest(wire="anthropic" if anthropic else "chat", path=path, messages=messages)
    return payload, asked


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=files.dumps(value), status=status, content_type="application/json")
