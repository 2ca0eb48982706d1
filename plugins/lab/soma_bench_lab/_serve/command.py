"""`soma-bench miner serve`: the server, from its start to the signal that ends it."""

from __future__ import annotations

import asyncio
import signal

from aiohttp import web
from aiohttp.typedefs import Handler

from soma_bench import (
    ExitCode,
    Registry,
    Settings,
    UsageError,
    files,
)
from soma_bench.terminal import say
from soma_bench_lab import _options
from soma_bench_lab._context import lab_context, one_miner, open_sidecar
from soma_bench_lab._serve.routes import Routes, json_response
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
    miner = one_miner(registry, settings)
    with (
        lab_context(registry, settings) as context,
        open_sidecar(miner, context) as sidecar,
        sidecar.session(context.folder) as session,
    ):
        if log := session.metadata.get(LOG_KEY):
            say(f"The miner's log is {log}")
        routes = Routes(sidecar, session, context)
        return asyncio.run(_listen(routes, miner.name, settings[_options.PORT]))


async def _listen(routes: Routes, name: str, port: int) -> int:
    middlewares = [_no_web_pages, _naming_the_size_limit]
    app = web.Application(client_max_size=files.MAX_RECORD_BYTES, middlewares=middlewares)
    app.router.add_post("/transform", routes.transform)
    app.router.add_post("/transform/resume", routes.resume)
    app.router.add_get("/health", _health)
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
                f"Cannot listen on port {port}: {error}", remedy="Use another --port."
            ) from None
        print(f"Serving {name} on http://{_HOST}:{runner.addresses[0][1]}", flush=True)
        return await endings.get()
    finally:
        await runner.cleanup()
        await routes.close()


@web.middleware
async def _no_web_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Loopback is within reach of any page in the user's browser, which names its origin."""
    if "Origin" in request.headers:
        return json_response(403, {"detail": "Requests from web pages are refused."})
    return await handler(request)


@web.middleware
async def _naming_the_size_limit(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Also on the terminal, since the caller may show no more than the status."""
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        limit = f"{files.MAX_RECORD_BYTES >> 20} MiB"
        detail = f"The request is over the limit of {limit}, which is fixed. Send a shorter one."
        say(detail)
        return json_response(413, {"detail": detail})


async def _health(request: web.Request) -> web.Response:
    return json_response(200, _HEALTH)
