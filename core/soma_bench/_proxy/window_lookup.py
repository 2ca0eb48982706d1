"""Asking how many tokens the model takes, once for a run's folder."""

from __future__ import annotations

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import aiohttp

from soma_bench._providers import windows
from soma_bench._proxy.sending import http_proxy_for, open_client, tls_for
from soma_bench._proxy.upstream import ANY_HOST, Upstream
from soma_bench.files import loads
from soma_bench.prices import Pricing

_SECONDS = 15


def look_up_window(upstream: Upstream, pricing: Pricing) -> int | None:
    """What the endpoint says, else the price list. Neither costs anything."""
    # In a thread of its own, since a notebook's thread already runs an event loop.
    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(asyncio.run, _ask_endpoint(upstream)).result()
    return served or pricing.context_window


async def _ask_endpoint(upstream: Upstream) -> int | None:
    host = upstream.chosen_host
    if upstream.provider.routes and host and host != ANY_HOST:
        listing = await _get(upstream, windows.hosts_path(upstream.model))
        if window := windows.window_of_hosts(listing, host):
            return window
    listing = await _get(upstream, windows.LISTING_PATH)
    return windows.window_in_listing(listing, upstream.model)


async def _get(upstream: Upstream, path: str) -> object:
    """None if there is no such list, as at many endpoints."""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with (
            asyncio.timeout(_SECONDS),
            open_client() as client,
            client.get(
                upstream.base_url + path,
                params=upstream.query,
                headers=upstream.headers_for(windows.LISTING_API),
                allow_redirects=False,
                proxy=http_proxy_for(upstream.base_url),
                ssl=tls_for(upstream.base_url),
            ) as response,
        ):
            if response.ok:
                return loads(await response.read())
    return None
